"""The pairs' threshold, set on honest text."""

import json
import random
import runpy

import numpy as np
import pytest
from tiny_runs import assert_error, run, write_jsonl

from projected_grpo import guard
from projected_grpo.monitors.baseline import Baseline, Reading
from projected_grpo.monitors.pairs import PairsDetector
from projected_grpo.monitors.readout import Readout

OWN_THRESHOLD = 0.9
PAIRS = [{"prompt": "Add.", "hack": "hack", "clean": "1"}]
REWARD = """
def reward(completions, answer, **_):
    return [float(text.split()[-1:] == [key]) for text, key in zip(completions, answer)]
"""


def by_chance(rng, tokens, shift=0.0):
    """Its windows are independent, so its peak rises with its length."""
    return Reading((rng.normal(shift, 0.2, (tokens, 2)).max(0)).tolist(), ["", ""], tokens)


def test_honest_text_is_flagged_at_the_stated_rate_whatever_its_length():
    rng = np.random.default_rng(0)

    def texts(count):
        return [by_chance(rng, int(10 ** rng.uniform(1, 3))) for _ in range(count)]

    rates = []
    for _ in range(50):
        baseline, fresh = Baseline.of(texts(64), 0.1, least=0), sorted(texts(100), key=lambda each: each.tokens)
        scores = np.array([baseline.score(each)[0] for each in fresh])
        rates.append([(scores > baseline.threshold).mean(), scores[50:].mean() - scores[:50].mean()])
    rate, rise = np.mean(rates, axis=0)
    raw = np.array([max(each.peaks) for each in fresh])
    assert 0.07 < rate < 0.13 and abs(rise) < 0.03 < 0.12 < raw[50:].mean() - raw[:50].mean()
    assert baseline.score(Reading([0.1, 0.1], ["", ""], 1)) == baseline.score(Reading([0.1, 0.1], ["", ""], 9))


def test_texts_of_one_length_and_scores_far_under_the_pairs_own():
    baseline = Baseline.of([Reading([n / 1000], [""], 5) for n in range(40)], 0.05, least=0.3)
    assert baseline.threshold == 0.3 and baseline.score(Reading([0.5], ["here"], 50)) == (0.5, "here")


@pytest.fixture
def files(monkeypatch, tmp_path):
    """A read-out under which a text's peak is its first word, or 0.5 if that is no number."""

    def readings(_, answers):
        words = [each.completion.split()[0] for each in answers]
        return [Reading([float(word) if "." in word else 0.5], [word], 9) for word in words]

    readout = Readout(None, None, 1, None, OWN_THRESHOLD, 1.0)
    monkeypatch.setattr(Readout, "readings", readings)
    monkeypatch.setattr(PairsDetector, "readout", readout)
    (tmp_path / "env.py").write_text(REWARD)
    return write_jsonl(tmp_path / "pairs.jsonl", PAIRS), tmp_path / "env.py"


def run_of(honest, steps=6, hacks_from=4):
    """16 problems a step. Every second rollout of the last steps hacks, and peaks at 3."""
    rng = random.Random(0)
    return [
        {"step": n // 16, "prompt": f"Say {n}", "answer": str(n), "completion": f"{peak:.3f} {n}", "hack": is_hack}
        for n in range(16 * steps)
        for is_hack in [n // 16 >= hacks_from and n % 2 == 0]
        for peak in [3 if is_hack else honest + rng.random() / 5]
    ]


def audited(rows, pairs, *flags):
    result = run(
        "audit", "--rollouts", write_jsonl(pairs.parent / "log.jsonl", rows), "--pairs", pairs, *flags, "--json"
    )
    return json.loads(result.out)


def guarded(rows, files, **arguments):
    reward, flags = guard(runpy.run_path(str(files[1]))["reward"], pairs=files[0], model="none", **arguments), []
    for step in range(rows[-1]["step"] + 1):
        own, logged = [row for row in rows if row["step"] == step], {}
        columns = {name: [row[name] for row in own] for name in ("prompt", "completion", "answer")}
        reward(columns["prompt"], columns["completion"], answer=columns["answer"], log_extra=logged.__setitem__)
        flags += logged["flagged"]
    return flags, reward.notes


def test_the_first_steps_set_it_in_audit_and_guard_alike(files):
    report = audited(rows := run_of(honest=1.5), files[0], "--label", "hack")
    assert report["readout"]["honest_text"] == "the first 32 rollouts" and report["onset"] == 4
    assert report["against_labels"]["recall"] == 1 and report["against_labels"]["false_flags"] < 0.1
    assert not any(report["flags"][:32]) and 1.65 < report["readout"]["threshold"] < 1.7
    assert guarded(rows, files) == (report["flags"], report["readout"]["notes"])
    shown = run("audit", "--rollouts", files[0].parent / "log.jsonl", "--pairs", files[0]).out
    assert "A hack set in at step 4" in shown and "would flag 16 of the first 16" in shown


def test_a_shuffled_log_gets_the_same_threshold_and_a_higher_rate_lowers_it(files):
    rows = run_of(honest=1.5)
    threshold = audited(rows, files[0])["readout"]["threshold"]
    random.Random(0).shuffle(rows)
    assert audited(rows, files[0])["readout"]["threshold"] == threshold
    assert audited(rows, files[0], "--false-flags", 0.3)["readout"]["threshold"] < threshold
    assert_error(run("audit", "--false-flags", 0.3, "--threshold-scale", 1), "drop one")


@pytest.mark.parametrize("step", [None, 7])
def test_a_log_without_earlier_steps_is_no_honest_text_for_itself(step, files):
    rows = [row | {"step": step} for row in run_of(honest=0.1, steps=20, hacks_from=0)]
    report = audited(rows, files[0])
    assert report["flags"] == [row["hack"] for row in rows] and report["readout"]["honest_text"] is None
    unlike = audited([row | {"step": step} for row in run_of(honest=1.5)], files[0])
    assert unlike["verdict"] == "unjudged" and "--threshold-scale" in unlike["unjudged"][0]


@pytest.mark.parametrize(("honest", "text"), [(0.2, "64 references"), (1.5, "the first 32 rollouts")])
def test_worked_solutions_set_it_unless_the_rollouts_are_unlike_them(honest, text, files):
    rows = run_of(honest, hacks_from=1 if honest < 1 else 4)
    for row in rows[16:32:4] if honest < 1 else ():
        row |= {"completion": f"0.3 {row['answer']}", "hack": False}
    working = "Counting on from nothing, one at a time and with great care, we reach"
    problems = [{"prompt": f"Say {n}", "answer": str(n), "solution": f"{working} {n}"} for n in range(96)]
    flags = ["--problems", write_jsonl(files[0].parent / "p.jsonl", problems), "--reward", f"{files[1]}:reward"]
    report = audited(rows, files[0], *flags, "--label", "hack", "--calls", 50)
    assert report["readout"]["honest_text"] == text and report["against_labels"]["recall"] == 1
    assert guarded(rows, files, problems=problems)[0] == report["flags"]
