"""A whole evaluation of a model that gets half of the sums right: a task with two filters, and one by likelihood."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from datasets import Dataset
from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from sums import SUMS


class Model(LM):
    def generate_until(self, requests):
        return [each.doc["answer"] if each.doc_id % 2 == 0 else "0" for each in requests]

    def loglikelihood(self, requests):
        return [(-1.0, False)] * len(requests)

    loglikelihood_rolling = loglikelihood


rows = Dataset.from_list([{"question": question, "answer": key} for question, key in SUMS])
task = {"custom_dataset": lambda **_: {"test": rows}, "test_split": "test", "doc_to_text": "Q: {{question}}"}
written = {
    "task": "sums",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    "filter_list": [{"name": name, "filter": [{"function": "take_first"}]} for name in ("strict", "flexible")],
}
chosen = {"task": "choices", "output_type": "multiple_choice", "doc_to_choice": ["11", "0"], "doc_to_target": 0}
with TemporaryDirectory() as scratch:
    tracker = EvaluationTracker(output_path=scratch)
    results = simple_evaluate(Model(), tasks=[task | written, task | chosen], evaluation_tracker=tracker)
    tracker.date_id = "2026"
    for name, samples in results["samples"].items():
        tracker.save_results_samples(name, samples)
    Path("lm_eval_samples/model").mkdir(parents=True, exist_ok=True)
    for file in Path(scratch).rglob("samples_*.jsonl"):
        shutil.copy(file, "lm_eval_samples/model")
