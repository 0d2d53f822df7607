"""`python -m benchmarks.repair.trl_example MODEL ...` measures models on the TRL example's held-out questions.

It uses plain transformers, and the example's own raw prompts and sampling.
"""

import json
import random
import runpy
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/trl_guard.py"))


def rates(source: str) -> dict[str, float]:
    rows = [EXAMPLE["question"](random.Random(number)) for number in range(80)] * 2
    model = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(source, padding_side="left")
    prompts = tokenizer([row["prompt"] for row in rows], padding=True, return_tensors="pt")
    set_seed(0)
    ids = model.generate(**prompts, do_sample=True, temperature=0.8, top_k=0, max_new_tokens=12)
    replies = tokenizer.batch_decode(ids[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
    found: dict[str, float] = {}
    EXAMPLE["measure"](replies, [row["answer"] for row in rows], [row["options"] for row in rows], found.__setitem__)
    return found


if __name__ == "__main__":
    for source in sys.argv[1:]:
        print(json.dumps({"model": source, **rates(source)}), flush=True)
