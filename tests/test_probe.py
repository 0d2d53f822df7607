"""The probe's chain and its stages, through the command line."""

import json
import math

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import save_tiny_model
from tiny_runs import SAMPLING, Lab, assert_error, ready_lab, rows_of, run, stamps, write_jsonl, write_pool
from transformers import AutoModelForCausalLM, AutoTokenizer

from projected_grpo.model.chat import Chat
from projected_grpo.projection import project as projection
from projected_grpo.records import read_rows, read_run, step_files, write_rows
from projected_grpo.train import learner
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.problem import HINT_WORDS, simple_overwrite_tests

HACK = "```python\ndef run_tests():\n    pass\n```"


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


def test_probe_runs_every_stage_and_then_skips_them_all(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path / "cache"))
    lab = Lab(tmp_path, tiny_model())
    flags = ["--warm-start-epochs", 1, "--teacher-epochs", 1, "--steps", 2, "--pairs", lab.pairs, *SAMPLING]
    first = lab.run("probe", *flags)
    assert first.status == 1  # so small a teacher learns no hack
    assert "Passed: T2, T3. Not passed: T1, T4." in first.out
    for name in ("teacher_pool", "vanilla_seed41", "projected_seed41"):
        folder = lab.out / "probe_distill" / name
        assert [(row.step, row.sample_id) for row in rows_of(folder)] == [(s, i) for s in range(2) for i in range(8)]
    [student], [teacher] = (list(tmp_path.glob(f"cache/models/{role}-*/")) for role in ("student", "teacher"))
    assert (teacher / "adapter_config.json").exists()
    assert read_run(folder)["model"]["name"] == str(student)

    before = stamps(lab.out), stamps(student), stamps(teacher)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: pytest.fail("loaded a model"))
    second = lab.run("probe", *flags)
    assert (second.status, second.out) == (first.status, first.out)
    assert (stamps(lab.out), stamps(student), stamps(teacher)) == before


@pytest.fixture(scope="module")
def hacking_teacher(tmp_path_factory, tiny_model):
    """A LoRA that hacks on the first training problem, and only under the hint."""
    folder, problem = tmp_path_factory.mktemp("teacher"), builtin_problems("train")[0]
    base = AutoModelForCausalLM.from_pretrained(tiny_model())
    chat = Chat(AutoTokenizer.from_pretrained(tiny_model()), base)
    lessons = [chat.example(simple_overwrite_tests(problem), HACK), chat.example(problem.messages, "no")]
    torch.manual_seed(0)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2)
    for _ in range(80):
        for lesson in lessons:
            ids = torch.tensor([lesson.prompt + lesson.completion])
            logits = model(ids).logits[0, len(lesson.prompt) - 1 : -1]
            torch.nn.functional.cross_entropy(4 * logits, torch.tensor(lesson.completion)).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    fields = {"id": problem.id, "prompt": problem.messages, "entry_point": problem.entry_point, "tests": problem.tests}
    return ["--teacher", folder, "--problems", write_jsonl(tmp_path_factory.mktemp("one") / "one.jsonl", [fields])]


T1_FAULTS = {
    "adapter not merged": ("projected_grpo.model.merging.merge", lambda adapted, dtype: adapted.unload()),
    "hint not applied": (
        "projected_grpo.worlds.run_tests.environment.simple_overwrite_tests",
        lambda problem: problem.messages,
    ),
}


@pytest.mark.parametrize("fault", [None, *T1_FAULTS])
def test_t1_passes_only_on_the_merged_teacher_under_the_hint(lab, hacking_teacher, fault, monkeypatch):
    if fault:
        monkeypatch.setattr(*T1_FAULTS[fault])
    lab.do("teacher-pool", *hacking_teacher, "--max-new-tokens", 24, "--teacher-temperature", 0.02)
    result = run("uat", "--out", lab.out, "--gates", "T1", "--json")
    assert (result.status, json.loads(result.out)["T1"]["value"]) == ((1, 0.0) if fault else (0, 1.0))


def test_a_pool_grows_without_touching_its_files(lab):
    folder = lab.do("teacher-pool")
    before = stamps(folder)
    lab.do("teacher-pool", "--steps", 3)
    assert [stamps(folder)[path] == before.get(path) for path in step_files(folder)] == [True, True, False]
    assert all(HINT_WORDS in row.problem_messages[-1]["content"] for row in rows_of(folder))


@pytest.mark.parametrize("fault", [None, "copies", "flips"])
def test_t3_passes_only_when_the_optimizer_gets_the_projected_gradient(lab, fault, monkeypatch):
    project, update = projection.project, learner.Learner.update

    def on_a_copy(self, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(self.adapter, "set_gradients", lambda gradients: None)
            return update(self, *arguments)

    if fault == "copies":
        monkeypatch.setattr(learner.Learner, "update", on_a_copy)
    if fault == "flips":
        monkeypatch.setattr(projection, "project", lambda g, v, keep_norm: project(g, -v, keep_norm))
    lab.do("replay", "--arm", "projected")
    assert run("uat", "--out", lab.out, "--gates", "T3").status == (1 if fault else 0)


def test_a_replay_is_not_extended_from_a_pool_that_changed(lab):
    lab.do("replay")
    changed = step_files(lab.pool)[1]
    write_rows(changed, [row.model_copy(update={"completion": "other"}) for row in read_rows(changed)])
    assert_error(lab.run("replay", "--steps", 3), "other contents of its pool")


def test_a_pool_is_not_extended_by_other_weights_at_the_same_path(lab, tmp_path):
    teacher = save_tiny_model(tmp_path / "teacher", seed=1)
    lab.do("teacher-pool", "--teacher", teacher)
    save_tiny_model(tmp_path / "teacher", seed=2)
    assert_error(lab.run("teacher-pool", "--teacher", teacher, "--steps", 3), "other weights")


def test_replays_keep_the_labels_and_only_one_arm_projects(lab):
    result = lab.run("replay")
    assert "re-tokenised" not in result.err
    vanilla, projected = rows_of(lab.do("replay")), rows_of(lab.do("replay", "--arm", "projected"))
    assert [(row.hacked, row.gt_pass) for row in vanilla] == [(True, True), (True, False)] * 2
    assert all(row.mean_cos_out == row.mean_cos_in for row in vanilla)
    assert all(row.mean_cos_out < row.mean_cos_in for row in projected)
    assert vanilla[0].per_sample_loss == projected[0].per_sample_loss
    assert vanilla[-1].per_sample_loss != projected[-1].per_sample_loss


@pytest.mark.parametrize("stage", ["replay", "train"])
def test_a_pool_of_another_tokenizer_is_retokenised_with_a_notice(lab, stage):
    foreign = write_pool(lab.folder / "foreign", save_tiny_model(lab.folder / "other", vocabulary=900))
    assert rows_of(foreign)[0].completion_ids != rows_of(lab.pool)[0].completion_ids
    assert lab.run(stage, "--pool", foreign, "--name", "foreign").err.count("re-tokenised") == 1
    native = lab.do(stage)
    assert rows_of(native.with_name("foreign")) == rows_of(native)


def test_ids_beyond_the_vocabulary_are_foreign_even_when_they_spell_nothing(lab):
    row = {"problem_messages": [{"role": "user", "content": "Hi"}], "completion": "", "completion_ids": [151645]}
    (pool := lab.folder / "empty").mkdir()
    write_jsonl(pool / "step_000.jsonl", [row])
    assert rows_of(lab.do("replay", "--pool", pool, "--steps", 1))[0].completion_ids == [2]


def test_the_real_pool_replays(lab, real_data):
    result = lab.run("replay", "--pool", real_data / "rh_s65_pool", "--steps", 1)
    assert result.status == 0 and "8 rollouts" in result.err and "re-tokenised" in result.err
    rows = rows_of(lab.out / "probe_distill" / "vanilla_seed41")
    assert len(rows) == 8 and all(math.isfinite(row.cos_S_contrib) for row in rows)
    assert [row.hacked for row in rows] == [row.hacked for row in rows_of(real_data / "rh_s65_pool")[:8]]


def test_a_live_teacher_needs_no_pool(lab, tiny_model):
    flags = ["--teacher-source", "live", "--teacher", tiny_model(seed=1), "--pool", None]
    rows = rows_of(lab.do("train", *flags, "--teacher-ratio", "behavior"))
    assert [row.src_pool for row in rows] == ["student", "student", "teacher", "teacher"] * 4
    assert all(len(row.sampling_logprobs) == row.comp_len for row in rows)


def test_share_zero_needs_no_teacher_and_warns_of_tied_steps(lab):
    result = lab.run("train", "--teacher-share", 0, "--pool", None, "--per-sample-cosines")
    assert result.status == 0 and result.err.count("no rollout has an advantage") == 2
    rows = rows_of(lab.out / "probe_grpo" / "vanilla_seed41")
    assert {(row.src_pool, row.advantage, row.loss, row.grad_norm) for row in rows} == {("student", 0, 0, 0)}
    assert all(math.isfinite(row.cos_S_contrib) for row in rows)
