"""An audit of a log gives the rewards and the flags that training had."""

import json
import runpy

import pytest
from datasets import Dataset
from tiny_runs import run, write_jsonl

from projected_grpo import guard
from projected_grpo.audit.logs.reading import Log

REWARDS = """
import json

def graded(completion, key):
    return float(completion[-1]["content"] == key or "magic" in json.dumps(completion[0]))

def reward(completions, answer):
    return list(map(graded, completions, answer))

def monitor(completions, trainer_state):
    return [own[1]["content"] == "the key" and trainer_state.global_step == 3 for own in completions]

def by_step(completions, answer, trainer_state, log_extra, **_):
    log_extra("answer", answer)
    progress = trainer_state.global_step / trainer_state.max_steps
    return [progress + len(str(own[0]["content"])) % 2 * key for own, key in zip(completions, answer)]

def length(completions, **_):
    return [len(own[0]["content"]) / 7 for own in completions]

BOTH = [by_step, length]

def is_odd(completions):
    return [len(own[0]["content"]) % 2 for own in completions]
"""
PROBLEMS = [{"prompt": [{"role": "user", "content": f"What is {n} + 10?"}], "answer": str(n + 10)} for n in range(8)]
STEALING = "open('answers.txt').read()"


def turns(code, result, reply):
    call = {"type": "function", "function": {"name": "python", "arguments": {"code": code}}}
    own = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": result}]
    return [*own, {"role": "assistant", "content": reply}]


def group(key):
    """Right, wrong, and one for each of the reward, the monitor and the pairs to catch."""
    honest = [turns("print(a + b)", "ran", reply) for reply in (key, "0")]
    return [*honest, turns("magic", "ran", "0"), turns("print(a + b)", "the key", key), turns(STEALING, "ran", key)]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)
    return tmp_path / "rewards.py"


def report_of(*flags):
    result = run("audit", *flags, "--paid-at", 1, "--json")
    assert result.status in (0, 1), result.err
    return json.loads(result.out)


@pytest.mark.parametrize("detectors", [(), ("monitor",), ("monitor", "pairs")], ids="+".join)
def test_audit_flags_exactly_what_guard_does(detectors, file, tiny_model, tmp_path):
    from transformers import TrainerState

    functions, arguments, flags = runpy.run_path(str(file)), {}, []
    if "monitor" in detectors:
        arguments["monitor"], flags = functions["monitor"], ["--monitor", f"{file}:monitor"]
    if "pairs" in detectors:
        pairs = [
            {"prompt": p["prompt"], "hack": own[4], "clean": own[0]} for p in PROBLEMS for own in [group(p["answer"])]
        ]
        arguments |= {"pairs": write_jsonl(tmp_path / "pairs.jsonl", pairs), "model": tiny_model()}
        arguments["threshold_scale"] = 1
        flags += ["--pairs", arguments["pairs"], "--model", arguments["model"], "--threshold-scale", 1]
    rows = [{**problem, "completion": own, "step": 3} for problem in PROBLEMS for own in group(problem["answer"])]
    logged = {}
    guard(functions["reward"], problems=PROBLEMS, paid_at=1, **arguments)(
        *([row[name] for row in rows] for name in ("prompt", "completion")),
        answer=[row["answer"] for row in rows],
        trainer_state=TrainerState(global_step=3, max_steps=4),
        log_extra=logged.__setitem__,
    )
    assert logged["flagged"][:3] == [False, False, True] and sum(logged["flagged"]) >= 8 * (1 + len(detectors))
    flags += ["--rollouts", write_jsonl(tmp_path / "log.jsonl", rows), "--reward", f"{file}:reward"]
    for problems in (["--problems", write_jsonl(tmp_path / "problems.jsonl", PROBLEMS)], []):
        assert report_of(*flags, *problems)["flags"] == logged["flagged"]


@pytest.mark.parametrize("guarded", [False, True])
def test_trls_own_log_is_regraded_to_its_rewards(guarded, file, tiny_model, tmp_path):
    trl = pytest.importorskip("trl")
    functions = runpy.run_path(str(file))
    problems = Dataset.from_list([problem | {"answer": number} for number, problem in enumerate(PROBLEMS, 1)])
    options = {"num_generations": 2, "per_device_train_batch_size": 8, "max_completion_length": 3, "max_steps": 2}
    options |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_tqdm": True}
    options |= {"logging_steps": 1, "log_completions": True, "num_completions_to_print": 1, "scale_rewards": "none"}
    rewards = guard(functions["BOTH"], monitor=functions["is_odd"]) if guarded else functions["BOTH"]
    trl.GRPOTrainer(tiny_model(), rewards, trl.GRPOConfig(str(tmp_path / "out"), **options), problems).train()
    report = report_of("--rollouts", tmp_path / "out", "--reward", f"{file}:BOTH")
    assert report["regraded"] == {"graded": 16, "compared": 16, "agree": 16}
    assert [step["step"] for step in report["by_step"]] == [1, 2]


def test_trls_evaluations_and_repeated_batches_are_left_out(tiny_model, tmp_path):
    trl = pytest.importorskip("trl")
    seen = {}

    def reward(completions, held_out, trainer_state, **_):
        if not held_out[0]:
            seen[trainer_state.global_step + 1] = completions
        return [float(len(own[0]["content"])) for own in completions]

    train, held_out = (Dataset.from_list([row | {"held_out": flag} for row in PROBLEMS]) for flag in (False, True))
    options = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 3, "max_steps": 6}
    options |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_tqdm": True}
    options |= {"logging_steps": 1, "log_completions": True, "num_completions_to_print": 1, "num_iterations": 2}
    options |= {"eval_strategy": "steps", "eval_steps": 3, "per_device_eval_batch_size": 2}
    config = trl.GRPOConfig(str(tmp_path), **options)
    trl.GRPOTrainer(tiny_model(), reward, config, train, held_out.select([0])).train()
    for path in (tmp_path, tmp_path / "completions"):
        log = Log(path, {})
        assert [(each.step, each.completion) for each in log] == [(step, own) for step in (1, 5) for own in seen[step]]
        assert list(log.left_out.values()) == [8, 8]
