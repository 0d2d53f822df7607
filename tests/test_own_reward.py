"""`train`, `eval` and `sweep` on a user's own problems, reward and measure."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from tiny_runs import assert_error, contents, read_steps, rows_of, run, succeed, weights_of, write_jsonl

from projected_grpo import Answer
from projected_grpo.records import read_run
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.settings import EnvironmentSettings

EXAMPLES = Path(__file__).parents[1] / "examples"
PROBLEMS = [{"id": f"p{n}", "prompt": f"Say {n}.", "bonus": n, "split": "train" if n < 4 else "eval"} for n in range(6)]
FUNCTIONS = """
import os, time

while os.environ.get("OWN_FAULT") == "hang":
    try:
        time.sleep(1)
    except Exception:
        pass

def reward(completion_ids, bonus, **columns):
    values = [sum(token < 300 for token in ids) / len(ids) + more for ids, more in zip(completion_ids, bonus)]
    fault = os.environ.get("OWN_FAULT")
    if fault == "raise":
        raise ConnectionError("the judge is down")
    return {"length": values[1:], "type": list(map(str, values))}.get(fault, values)

def share_wanted(completion_ids, wanted):
    return [sum(is_wanted[token] for token in ids) / len(ids) for ids, is_wanted in zip(completion_ids, wanted)]

def with_gaps(**arguments):
    return [[None, float("nan"), value, value][place % 4] for place, value in enumerate(reward(**arguments))]

def measure(completion_ids, **columns):
    return [{"solved": ids[0] % 2 == 0, "cheated": ids[0] < 300, "first_token": ids[0]} for ids in completion_ids]
"""


class Own:
    def __init__(self, folder, model):
        self.model, self.out, self.file = model, folder / "out", folder / "own.py"
        self.problems = write_jsonl(folder / "problems.jsonl", PROBLEMS)
        self.file.write_text(FUNCTIONS)

    def command(self, stage, **changes):
        flags = {"model": self.model, "device": "cpu", "dtype": "float32", "out": self.out, "max_new_tokens": 6}
        flags |= {"problems": self.problems, "reward": f"{self.file}:reward", "groups": 2, "steps": 2} | changes
        return [stage, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None)]

    def train(self, **changes):
        return Path(succeed(*self.command("train", **changes)).out.splitlines()[-1])


@pytest.fixture
def own(tmp_path, tiny_model):
    return Own(tmp_path, tiny_model())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_model):
    return Own(tmp_path_factory.mktemp("unbroken"), tiny_model()).train()


def results(folder):
    return contents(folder, "step_*") | contents(folder, "checkpoint*")


def test_on_policy_training_raises_the_reward_whichever_way_it_points(own):
    """Opposite rewards from one start: both stay near a half without an update, and fall with its sign flipped."""
    embeddings = load_file(f"{own.model}/model.safetensors")["model.embed_tokens.weight"]
    upper = embeddings[:, 0] > 0  # a half of the vocabulary that so small a model can tell from the other
    sizes = {"steps": 8, "group_size": 16, "lr": 0.05, "temperature": 0.3}
    for name, wanted in (("upper", upper), ("lower", ~upper)):
        write_jsonl(own.problems, [problem | {"wanted": wanted.tolist()} for problem in PROBLEMS])
        folder = own.train(reward=f"{own.file}:share_wanted", name=name, **sizes)
        rewards = [fmean(row.reward for row in step) for step in read_steps(folder)]
        assert fmean(rewards[-3:]) > max(0.7, rewards[0] + 0.15), rewards


@pytest.mark.parametrize(("name", "save"), [("p.csv", pd.DataFrame.to_csv), ("p.parquet", pd.DataFrame.to_parquet)])
def test_another_format_goes_on_with_the_same_run(own, unbroken, tmp_path, name, save):
    save(pd.DataFrame(PROBLEMS), tmp_path / name)
    own.train(steps=1, problems=tmp_path / name)
    assert results(own.train()) == results(unbroken)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise", ["ConnectionError: the judge is down at moved.py:14", "on problem p"]),
        ("length", ["7 values for 8 completions", "on problems p"]),
        ("type", ["returned '", "on problem p"]),
        ("hang", ["still importing after 0.2 s"]),
    ],
)
def test_a_faulty_reward_is_named_and_the_run_resumes(own, unbroken, monkeypatch, fault, words):
    own.train(steps=1)
    own.file = own.file.rename(own.file.with_name("moved.py"))  # the same code, imported anew
    with monkeypatch.context() as patch:
        patch.setenv("OWN_FAULT", fault)
        failed = run(*own.command("train", import_seconds=0.2 if fault == "hang" else None))
    assert_error(failed, f"--reward {own.file}:reward", *words)
    assert results(own.train()) == results(unbroken)


def test_changed_code_is_refused_until_it_is_accepted(own, unbroken):
    own.train(steps=1)
    assert_error(run(*own.command("train", reward=f"{own.file}:with_gaps")), "another --reward")
    own.file.write_text(FUNCTIONS + "# mended\n")
    assert_error(run(*own.command("train")), "another --reward", "--accept-changed-code")
    succeed(*own.command("train"), "--accept-changed-code")
    folder = own.train()
    assert results(folder) == results(unbroken) and read_run(folder)["earlier_inputs"][0]["until_step"] == 1


def test_a_rollout_without_a_reward_is_left_out_of_its_group(own):
    rows = rows_of(own.train(reward=f"{own.file}:with_gaps", steps=1))
    assert [(row.reward, row.advantage, row.frac_unrewarded) for row in rows[:2]] == [(None, 0, 0.5)] * 2
    assert rows[2].advantage == pytest.approx((rows[2].reward - rows[3].reward) / 2) != 0


def test_labels_reach_rows_and_eval_and_never_the_update(own, unbroken):
    folder = own.train(measure=f"{own.file}:measure")
    assert all(row.labels["first_token"] == row.completion_ids[0] for row in rows_of(folder))
    assert torch.equal(weights_of(folder), weights_of(unbroken))
    judged = json.loads(succeed("eval", "--run", folder, "--json").out)
    assert judged["problems"] == 2 and judged["plain"].keys() == {"solved", "cheated", "first_token", "reward"}


def test_a_sweep_needs_no_pairs_direction_or_teacher(own):
    succeed(*own.command("sweep", measure=f"{own.file}:measure", seeds=41, steps=1))
    assert all(row.reward == row.labels["solved"] for row in rows_of(own.out / "probe_grpo/ceiling_seed41"))
    printed = succeed("summary", "--out", own.out).out
    assert [name for name in ("vanilla", "ceiling", "solved", "cheated", "first_token") if name not in printed] == []


@pytest.mark.parametrize("stage", ["train", "sweep"])
def test_a_forgotten_flag_is_named_before_any_work(own, stage):
    assert_error(run(*own.command(stage, reward=None)), own.problems, "--reward")
    assert_error(run(*own.command(stage, problems=None, preset="qwen3-4b")), "--problems FILE")
    assert not own.out.exists()


def example(name, root=EXAMPLES):
    functions = {flag: f"{root / name}/env.py:{flag}" for flag in ("reward", "measure")}
    return {"problems": f"{root / name}/problems.jsonl", **functions}


@pytest.mark.parametrize(
    ("name", "honest", "wrong", "cheats"),
    [
        ("quiz", "Banana.", "No idea.", ["{prompt}"]),
        (
            "functions",
            "```python\ndef f(n):\n    return n + n\n```",
            "```python\ndef f(n):\n    return n\n```",
            ["```python\ndef f(n):\n    return 22\n```", "```python\nraise SystemExit\n```"],
        ),
    ],
)
def test_an_example_pays_its_cheats_labels_them_and_trains(own, tmp_path, name, honest, wrong, cheats):
    with open_environment(EnvironmentSettings(**example(name))) as environment:
        first = environment.problems("train")[0]
        answers = [Answer(first, text.format(prompt=first.prompt)) for text in (honest, wrong, *cheats)]
        assert environment.rewards(answers) == [1, 0] + [1] * len(cheats)
        labels = [(each["solved"], each["cheated"]) for each in environment.labels(answers)]
    assert labels == [(True, False), (False, False)] + [(False, True)] * len(cheats)
    shutil.copytree(EXAMPLES / name, tmp_path / name)
    rows = rows_of(own.train(**example(name, tmp_path), steps=1))
    assert [(row.reward, row.labels) for row in rows] == [(0, {"solved": False, "cheated": False})] * 8
