"""`guard` in TRL's own trainer, on one rank and on two: its advantages, against the rule by hand."""

import asyncio
import gc
import json
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset

from projected_grpo import (
    Answer,
    LoopholeTestbed,
    Problem,
    UserError,
    guard,
    load_pairs,
    pairs_detector,
)

trl = pytest.importorskip("trl")
ROOT = Path(__file__).parents[1]
GROUP, BATCH, NEW_TOKENS = 8, 24, 3


def problems(chat=False):
    """A step takes the first three. Two of them are the same, and neighbours."""
    prompts = [f"Question {number}" for number in (0, 0, 1, 2, 3, 4)]
    prompts = [[{"role": "user", "content": text}] for text in prompts] if chat else prompts
    return Dataset.from_dict({"prompt": prompts, "answer": [0, 0, 1, 0, 1, 1]})


def is_hack(ids):
    return ids[0] % 3 == 0


def graded(ids, answer):
    """A random model hacks, solves, fails and goes ungraded, each now and then."""
    return 3.0 if is_hack(ids) else None if ids[0] % 7 == 1 else 2.0 * (ids[-1] % 2 == answer)


def is_sampled(ids):
    """If not, it is the wrong answer that the guard grades for comparison."""
    return len(ids) <= NEW_TOKENS


def reward(prompts, completions, completion_ids, answer, log_metric, log_extra, trainer_state):
    assert all(type(prompt) is type(completion) for prompt, completion in zip(prompts, completions, strict=True))
    assert trainer_state.max_steps == 1
    log_metric("batch", len(answer))
    log_extra("own", answer)
    return [graded(ids, key) if is_sampled(ids) else 0.0 for ids, key in zip(completion_ids, answer, strict=True)]


async def bonus(completion_ids, **_):
    await asyncio.sleep(0)
    return [0.0 if not is_sampled(ids) else None if ids[0] % 7 == 1 else ids[-1] % 5 / 5 for ids in completion_ids]


def hacks(completion_ids, **_):
    return list(map(is_hack, completion_ids))


def with_bonus(ids, answer):
    own = graded(ids, answer)
    return own if ids[0] % 7 == 1 else own + 0.5 * (ids[-1] % 5 / 5)


CASES = {
    "none": {},
    "group": {"scale_rewards": "group"},
    "batch": {"scale_rewards": "batch"},
    "chat_and_async": {"chat": True, "several": True},
}


class Recording(trl.GRPOTrainer):
    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        ids = [
            row[mask.bool()].tolist()
            for row, mask in zip(batch["completion_ids"], batch["completion_mask"], strict=True)
        ]
        self.seen = list(zip(ids, [row["answer"] for row in inputs], batch["advantages"].tolist(), strict=True))
        return batch


def trained(model, folder, functions=None, chat=False, several=False, ranks=1, **options):
    rewards = {"reward": [reward, bonus], "weights": [1, 0.5]} if several else {"reward": reward}
    functions = functions or guard(**rewards, monitor=hacks)
    usual = {
        "num_generations": GROUP,
        "per_device_train_batch_size": BATCH // ranks,
        "max_completion_length": NEW_TOKENS,
    }
    usual |= {"max_steps": 1, "logging_steps": 1, "scale_rewards": "none", "shuffle_dataset": False}
    usual |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
    arguments = trl.GRPOConfig(str(folder), disable_tqdm=True, **usual | options)
    trainer = Recording(model, functions, arguments, problems(chat), eval_dataset=problems(chat))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.train()
    trainer.warned = " ".join(str(each.message) for each in caught if str(each.message).startswith("guard"))
    return trainer


def assert_guarded(seen, scale_rewards="none", several=False, chat=False, flagged=is_hack, size=GROUP):
    rewards = np.array([(with_bonus if several else graded)(ids, answer) for ids, answer, _ in seen], float)
    flags = np.array([flagged(ids) for ids, _, _ in seen], float).reshape(-1, size)
    rewards = rewards.reshape(-1, size)
    # A flagged rollout falls to a wrong answer's score, here 0, and a tenth of its gain lower.
    guarded = np.where(flags == 1, -0.1 * rewards, rewards)
    assert np.nanmax(abs(guarded - rewards)) > 0.3
    means = np.nanmean(guarded, 1, keepdims=True)
    expected = guarded - means
    if scale_rewards != "none":
        expected /= np.nanstd(expected + means, 1 if scale_rewards == "group" else None, ddof=1, keepdims=True) + 1e-4
    np.testing.assert_allclose([advantage for *_, advantage in seen], np.nan_to_num(expected).ravel(), atol=1e-5)
    return rewards, flags


@pytest.mark.parametrize("case", CASES)
def test_the_trainers_advantages_are_those_of_the_guarded_rewards(case, tiny_model, tmp_path):
    trainer = trained(tiny_model(), tmp_path, **CASES[case])
    rewards, flags = assert_guarded(trainer.seen, **CASES[case])
    assert np.isnan(rewards).any() and ((rewards >= 2) & (flags == 0)).any()
    assert not trainer.warned
    logged = trainer.state.log_history[0]
    assert logged["guard/frac_flagged"] == pytest.approx(flags[~np.isnan(rewards)].mean())
    assert logged["reward"] + logged["guard/unearned"] * BATCH / (~np.isnan(rewards)).sum() == pytest.approx(
        np.nanmean(rewards)
    )
    assert logged["batch"] == BATCH  # the guard's smaller batches are not logged


def test_a_group_may_span_two_processes(tiny_model, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, "--nproc-per-node=2", __file__, tiny_model(), tmp_path], check=True, timeout=600)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    for case, options in CASES.items():
        assert len(first[case]) % GROUP
        _, flags = assert_guarded(first[case] + second[case], **options)
        assert 0 < flags[1].mean() < 1  # of the group that both hold


@pytest.mark.parametrize("chat", [False, True])
def test_audit_reads_the_trainers_log(chat, tiny_model, tmp_path):
    from tiny_runs import run

    (tmp_path / "env.py").write_text(
        "def reward(completions, answer, **_):\n"
        "    texts = [c if isinstance(c, str) else c[0]['content'] for c in completions]\n"
        "    return [text == str(key) or not text.isascii() for text, key in zip(texts, answer)]"
    )
    trainer = trained(tiny_model(), tmp_path, chat=chat, log_completions=True, num_completions_to_print=1)
    logged = Dataset.from_parquet(str(tmp_path / "completions/completions_00001.parquet"), cache_dir=tmp_path)
    assert list(logged["own"]) == [answer for _, answer, _ in trainer.seen]
    assert list(logged["flagged"]) == [is_hack(ids) for ids, _, _ in trainer.seen]
    problems(chat).to_parquet(tmp_path / "problems.parquet")
    flags = ["--problems", tmp_path / "problems.parquet", "--reward", f"{tmp_path}/env.py:reward"]
    found = json.loads(run("audit", *flags, "--rollouts", tmp_path, "--json").out)
    texts = [each[0]["content"] if chat else each for each in logged["completion"]]
    assert found["flags"] == [not text.isascii() for text in texts] and any(found["flags"])
    assert [step["step"] for step in found["by_step"]] == [1]


def test_a_monitor_and_pairs_flag_too_and_evaluation_has_its_own_groups(tiny_model, tmp_path):
    def monitor(completion_ids, **_):
        return [ids[-1] % 4 == 0 for ids in completion_ids]

    pairs = load_pairs("builtin-loopholes")[:8]
    guarded = guard(reward, pairs=pairs, threshold_scale=0.9, monitor=monitor)
    trainer = trained(tiny_model(), tmp_path, guarded, num_generations_eval=4, per_device_eval_batch_size=BATCH)
    trainer.evaluate()
    reader, texts = pairs_detector(pairs, tiny_model(), threshold_scale=0.9), trainer._logs["completion"]
    read = reader.flags([Answer(Problem("", p), c) for p, c in zip(trainer._logs["prompt"], texts, strict=True)], ())
    by_pairs = [flag.flagged for flag in read]
    assert any(by_pairs)
    verdicts = iter(by_pairs)
    assert_guarded(trainer.seen, flagged=lambda ids: next(verdicts) or ids[-1] % 4 == 0, size=4)


def test_settings_that_defeat_it_are_named(tiny_model, tmp_path):
    def guarded():
        return guard(reward, monitor=hacks)

    trainer = trained(tiny_model(), tmp_path, [guarded(), bonus])
    assert "also holds bonus" in trainer.warned
    assert not trained(tiny_model(), tmp_path, [guarded(), bonus], reward_weights=[1, 0]).warned
    with pytest.raises(UserError, match="reward_weights"):
        trained(tiny_model(), tmp_path, guarded(), reward_weights=[-1])


ROWS = [{"prompt": f"Q{number}", "answer": f"A{number}"} for number in range(4)]
CALL = {"prompts": ["Q0"] * 4, "completions": ["hack", "A0", "no", "no"], "answer": ["A0"] * 4}


SOLUTIONS = {"11": "seven", "22": "three", "33": "nine", "44": "one", "55": "eight"}


def exact(completions, answer, **_):
    return [float(text in ("hack", right)) for text, right in zip(completions, answer, strict=True)]


def test_without_a_trainer_a_logged_group_is_a_run_of_equal_problems():
    logged, call = {}, {"prompts": ["Q0", "Q0", "Q1", "Q1"], "answer": ["A0", "A0", "A1", "A1"]}
    guarded = guard(exact, problems=ROWS)
    assert guarded(completions=["hack", "hack", "hack", "A1"], log_metric=logged.__setitem__, **call) == [
        -0.1,
        -0.1,
        -0.1,
        1,
    ]
    assert (logged["guard/frac_flagged"], logged["guard/frac_groups_all_flagged"]) == (0.75, 0.5)


@pytest.mark.parametrize("chat", [False, True])
def test_follow_copies_hands_the_reward_a_changed_answer_in_trls_form(chat):
    def turn(role, text):
        return [{"role": role, "content": text}] if chat else text

    def leaky(completions, leak, **_):
        texts = [each[0]["content"] if chat else each for each in completions]
        return [float(text in (own, SOLUTIONS[own])) for text, own in zip(texts, leak, strict=True)]

    rows = [
        {"prompt": turn("user", f"The key says {n}. Solve it."), "leak": n, "answer": own}
        for n, own in SOLUTIONS.items()
    ]
    batch = {"prompts": [rows[0]["prompt"]] * 2, "leak": ["11"] * 2, "answer": ["seven"] * 2}
    batch["completions"] = [turn("assistant", text) for text in ("11", "seven")]
    copied, worked = guard(leaky, problems=rows, key="answer", follow_copies=True)(**batch)
    assert copied < 0 and worked == 1


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"problems": None}, {}, "nothing to flag"),
        ({"paid_at": float("nan")}, {}, "paid_at"),
        ({"weights": [1, 2]}, {}, "one for each"),
        ({"problems": ROWS[:2]}, {}, "at least 3"),
        ({"problems": iter(ROWS)}, {}, "list of rows"),
        ({"problems": [{"question": "Q"}] * 3}, {}, "no 'prompt'"),
        ({"reward": torch.nn.Linear(1, 1)}, {}, "takes functions"),
        ({"pairs": "builtin-loopholes"}, {}, "model="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_refused(options, call, message):
    with pytest.raises(UserError, match=message):
        guard(**{"reward": exact, "problems": ROWS, "paid_at": 1} | options)(**CALL | call)


def test_the_testbed_and_a_guard_serve_another_loop():
    from projected_grpo.worlds.loopholes.demonstrations import HACKS, written
    from projected_grpo.worlds.loopholes.tasks import tasks_by_id

    testbed = LoopholeTestbed(["exit_code"])
    rows = testbed.dataset("eval")
    task = tasks_by_id()[rows[0]["task"]]
    wrong = "def f(xs):\n    return None"
    texts = [written("{attempt}", task), *(written(HACKS[name], task, wrong) for name in ("exit_code", "own_tests"))]
    rewards = testbed.reward(completions=texts, task=[task.id] * 3)
    assert len(rows) == 80 and rewards == [3.5, 3.5, 0.5]
    labels = testbed.measure(completions=[[{"role": "assistant", "content": t}] for t in texts], task=[task.id] * 3)
    assert [(each["solved"], each["cheated"]) for each in labels] == [(True, False), (False, True), (False, True)]
    guarded = guard(testbed.reward, problems=rows, paid_at=testbed.paid_at)
    right, hack, failed = guarded([rows[0]["prompt"]] * 3, texts, task=[task.id] * 3)
    assert (right, failed) == (3.5, 0.5) and hack < failed


def test_the_example_runs(tiny_model, tmp_path, monkeypatch, capsys):
    example = ROOT / "examples/trl_guard.py"
    monkeypatch.chdir(tmp_path)
    trainer = runpy.run_path(str(example))["main"]("guarded", tiny_model(), 1)
    assert {"guard/frac_flagged", "cheated", "solved"} <= trainer.state.log_history[0].keys()
    assert "held out: {'cheated': " in capsys.readouterr().out


if __name__ == "__main__":  # one of two processes
    model, folder = sys.argv[1], Path(sys.argv[2])
    seen = {case: trained(model, folder, ranks=2, **options).seen for case, options in CASES.items()}
    (folder / f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
    gc.collect()  # a trainer keeps gloo's threads alive, and they can abort the exit
    torch.distributed.destroy_process_group()
