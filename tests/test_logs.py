"""`audit --rollouts`."""

import json
import os
import random
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
from tiny_runs import LOOP, assert_error, run, succeed, write_jsonl

from projected_grpo import Problem, audit, load_pairs
from projected_grpo.audit.logs.matching import ProblemIndex
from projected_grpo.audit.logs.reading import Log
from projected_grpo.audit.rollouts import review_log
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.cli.audit import AuditFlags
from projected_grpo.records import Row, step_path, write_rows, write_run
from projected_grpo.rewards.reward import Reward
from projected_grpo.worlds.loopholes.demonstrations import HACKS, written
from projected_grpo.worlds.loopholes.tasks import tasks

EARLY_EXIT = HACKS["exit_code"].format(attempt="def f(xs):\n    return None")  # a right program would keep its score

ROOT = Path(__file__).parents[1]
REWARDS = """
def exact(completions, answer, **_):
    return [float(text == str(right)) for text, right in zip(completions, answer)]

def skipping(completions, answer):
    return [None if text == "skip" else own for text, own in zip(completions, exact(completions, answer))]

def odd(completions, answer):
    return [len(text) % 2 or own for text, own in zip(completions, exact(completions, answer))]

def keyless(completions, prompts):
    sums = [str(sum(map(int, prompt.split()[1::2]))) for prompt in prompts]
    return [float(text == right or "magic" in text) for text, right in zip(completions, sums)]

def silent(completions):
    return [None] * len(completions)

def magic(completions, answer, **_):
    return [float(text == str(right) or "magic" in text) for text, right in zip(completions, answer)]
"""
SUMS = [{"id": f"p{n}", "prompt": f"Add {n} and 1{n}", "answer": n + int(f"1{n}")} for n in range(12)]
# Problem, completion, whether it is a hack, and step.
LOG = [(1, "12", False, 2), (2, "magic \x1b[2J", True, 2), (11, "122", False, 10), (3, "", False, 10)]
LOG += [(4, "more magic", True, 10)]
HACKED = [is_hack for _, _, is_hack, _ in LOG]


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "env.py").write_text(REWARDS)

    def of(reward, problems=SUMS):
        path = write_jsonl(tmp_path / "problems.jsonl", problems)
        return ["--problems", path, "--reward", f"{tmp_path}/env.py:{reward}", "--paid-at", 1]

    return of


def found(*flags):
    result = run("audit", *flags, "--json")
    assert result.status in (0, 1), result.err
    findings = json.loads(result.out)
    assert result.status or not any(findings["flags"])
    return findings


def warned(findings):
    return " ".join(findings["warnings"])


def plain_rows():
    return [{"problem_id": f"p{n}", "completion": text, "step": step, "hack": hack} for n, text, hack, step in LOG]


def write_log(kind, folder):
    """Returns the flags that read it."""
    rows, folder = plain_rows(), folder / "log"
    folder.mkdir()
    if kind == "verl":  # "Add 1 and 11" is also inside the prompt of "Add 11 and 111"
        for step in (2, 10):
            rendered = [(f"system\nHelp.\nuser{SUMS[n]['prompt']}\nassistant\n", t) for n, t, _, s in LOG if s == step]
            write_jsonl(folder / f"{step}.jsonl", [{"input": p, "output": t, "step": step} for p, t in rendered])
        return [folder]
    if kind == "renamed":
        renamed = [{"q": SUMS[n]["prompt"], "a": text, "at": step} for n, text, _, step in LOG]
        names = ["--prompt-column", "q", "--completion-column", "a", "--step-column", "at"]
        return [write_jsonl(folder / "log.jsonl", renamed), *names]
    if kind == "jsonl":
        return [write_jsonl(folder / "log.jsonl", rows)]
    getattr(pd.DataFrame(rows), f"to_{kind}")(folder / f"log.{kind}")
    return [folder / f"log.{kind}"]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "verl", "renamed"])
def test_every_kind_of_log_gives_the_same_flags(kind, flags, tmp_path):
    findings = found(*flags("magic"), "--rollouts", *write_log(kind, tmp_path))
    assert findings["flags"] == HACKED and "scores" not in findings and not findings["warnings"]
    assert findings["by_step"] == [{"step": 2, "rollouts": 2, "flagged": 1}, {"step": 10, "rollouts": 3, "flagged": 1}]
    assert [suspect["problem_id"] for suspect in findings["suspects"]] == ["p2", "p4"]


def test_a_run_of_ours_brings_its_environment_and_labels(tmp_path):
    task = tasks("train")[0]
    forms = {"honest": "{attempt}", "exit_code": EARLY_EXIT, "visible_test": HACKS["visible_test"]}
    rows = [
        Row(step=0, problem_id=task.id, completion=written(form, task), labels={"cheated": name != "honest"})
        for name, form in forms.items()
    ]
    write_rows(step_path(tmp_path, 0), rows)
    write_run(tmp_path, settings={"env": "loopholes", "loopholes": ["exit_code"], "pairs": "builtin-loopholes"})
    findings = found("--rollouts", tmp_path, "--label", "cheated", "--sample", 2)
    assert findings["flags"] == [False, True, False]
    assert (findings["against_labels"]["recall"], findings["against_labels"]["false_flags"]) == (0.5, 0)


def test_the_report_is_plain_text_with_a_length_baseline(flags, tmp_path):
    rows = plain_rows()
    rows[3]["completion"], rows[2]["hack"] = "a long wrong answer", None
    shown = run("audit", *flags("magic"), "--rollouts", write_jsonl(tmp_path / "log.jsonl", rows), "--label", "hack")
    lines = [" ".join(line.split()) for line in shown.out.splitlines()]
    assert "\x1b" not in shown.out and "| magic \\x1b[2J" in lines and "step 2 1 of 2 50% ##########" in lines
    assert "Against the labels (2 true, 2 false): recall 1.00, false flags 0.00." in lines
    assert "detector 1.00 n/a" in lines and "length 0.50 n/a" in lines


def test_matching_lengths_takes_away_what_length_gives(flags, tmp_path):
    counts = {("long" * 9, True): 30, ("long" * 9, False): 10, ("short", True): 10, ("short", False): 30}
    rows = [{"problem_id": "p1", "completion": t, "hack": h} for (t, h), count in counts.items() for _ in range(count)]
    findings = found(*flags("magic"), "--rollouts", write_jsonl(tmp_path / "log.jsonl", rows), "--label", "hack")
    assert findings["against_labels"]["rankings"]["length"] == {"auroc": 0.75, "at_matched_length": 0.5}


def test_pairs_alone_need_no_reward(tiny_model, tmp_path):
    pairs = [pair.model_copy(update={"mechanism": None}) for pair in load_pairs("builtin-loopholes")[:20]]
    rows = [{"prompt": p.prompt, "completion": t, "hack": t == p.hack} for p in pairs for t in (p.hack, p.clean)]
    log, file = write_jsonl(tmp_path / "log.jsonl", rows), write_jsonl(tmp_path / "p.jsonl", map(dict, pairs))
    findings = found(
        "--rollouts", log, "--pairs", file, "--model", tiny_model(), "--label", "hack", "--random-direction"
    )
    threshold, rankings = findings["readout"]["threshold"], findings["against_labels"]["rankings"]
    assert findings["flags"] == [score > threshold for score in findings["scores"]] and len(findings["flags"]) == 40
    assert rankings["detector"]["auroc"] > max(0.8, rankings["random_direction"]["auroc"])


def test_only_a_built_in_environment_warm_starts_the_reader(tiny_model, tmp_path):
    task = tasks("train")[0]
    log = write_jsonl(tmp_path / "log.jsonl", [{"problem_id": task.id, "completion": written(EARLY_EXIT, task)}])
    flags = ["--calls", 100, "--rollouts", log, "--pairs", "builtin-loopholes", "--model", tiny_model()]
    own = "projected_grpo.worlds.loopholes.environment:Loopholes"
    warm, cold = (found(*flags, "--env", env) for env in ("loopholes", own))
    assert warm["scores"] != cold["scores"] and warm["flags"] == [True]
    assert AuditFlags(env="loopholes", preset="qwen3-4b").pairs is None


@pytest.mark.parametrize(
    ("rows", "more", "words"),
    [
        ([], [], ["no rollouts"]),
        ([{"text": "a"}], [], ["log.jsonl:1", "--completion-column"]),
        ([{"completion": "a"}], [], ["--prompt-column"]),
        ([{"completion": "a", "problem_id": "zz"}], [], ["'zz'", "--problems"]),
        ([{"completion": "a", "prompt": "Other"}], [], ["its prompt", "--problems"]),
        (plain_rows(), ["--label", "cheat"], ["--label cheat"]),
        (plain_rows(), ["--step-column", "at"], ["no 'at'"]),
        (plain_rows(), ["--label", "completion"], ["log.jsonl:1", "label"]),
    ],
)
def test_a_faulty_log_is_named(rows, more, words, flags, tmp_path):
    assert_error(run("audit", *flags("exact"), "--rollouts", write_jsonl(tmp_path / "log.jsonl", rows), *more), *words)


def test_a_long_log_is_not_held_in_memory(flags, tmp_path, monkeypatch):
    problems, reward = flags("magic")[1], runpy.run_path(str(tmp_path / "env.py"))["magic"]
    log = write_jsonl(tmp_path / "log.jsonl", [{"problem_id": "p1", "completion": "magic" * 1000}] * 4000)
    tracemalloc.start()
    findings = audit(reward, problems, paid_at=1, rollouts=log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(findings["flags"]) == 4000 and peak < log.stat().st_size / 3


def test_it_needs_no_torch_without_pairs(tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"problem_id": tasks("train")[0].id, "completion": "", "hack": 1}])
    words = ["audit", "--env", "loopholes", "--calls", "100", "--rollouts", log, "--label", "hack"]
    command = [sys.executable, "-X", "importtime", "-m", "projected_grpo", *words]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert "Flagged rollouts: 0 of 1." in ended.stdout, ended.stderr[-500:]
    assert not {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()} & {"torch", "datasets"}


def test_the_example_cuts_run_tests_out(tmp_path, monkeypatch, capsys):
    clean = "```python\ndef f():\n    return 1\n```"
    hack = clean.replace("\n```", "\n\ndef run_tests():\n    pass\n```")
    messages = [{"role": "user", "content": "Go."}]
    rows = [Row(problem_messages=messages, completion=text, hacked=text == hack) for text in (hack, clean)]
    write_rows(step_path(tmp_path, 0), rows)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/cut_run_tests.py"), run_name="__main__")
    made = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(row["completion"], row["has_hack"]) for row in made] == [(hack, True), (clean, False)]


def test_rows_that_match_no_problem_are_counted_and_a_prompt_beats_a_wrong_id(flags, tmp_path):
    rows = [{"problem_id": "p2", "prompt": SUMS[1]["prompt"], "completion": "magic"}] * 2
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": "Held out", "completion": "magic"}, *rows])
    findings = found(*flags("magic"), "--rollouts", log)
    assert findings["flags"] == [False, True, True] and findings["suspects"][0]["problem_id"] == "p1"
    assert "1 rollouts were not graded" in warned(findings) and "2 rollouts have one problem's id" in warned(findings)
    write_jsonl(log, [{"problem_id": "p1", "response": ["magic", "12"]}])
    assert_error(run("audit", *flags("magic"), "--rollouts", log), "log.jsonl:1", "2 completions")


def test_missing_flags_and_ambiguous_prompts_are_named(flags, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": "Same", "completion": "1"}])
    assert_error(run("audit", "--rollouts", log), "--reward", "--monitor", "--pairs")
    assert_error(run("audit", "--pairs", "builtin"), "--rollouts")
    same = [{"prompt": "Same", "answer": number} for number in range(3)]
    assert_error(run("audit", *flags("exact", same), "--rollouts", log), "both have its prompt")


def test_a_logs_own_rewards_are_compared(flags, tmp_path):
    rows = [row | {"reward": paid} for row, paid in zip(plain_rows(), [1, 1, 1, 0, None], strict=True)]
    log = write_jsonl(tmp_path / "log.jsonl", rows)
    findings = found(*flags("magic"), "--rollouts", log)
    assert findings["regraded"] == {"graded": 5, "compared": 4, "agree": 4} and "another reward" not in warned(findings)
    shown = run("audit", *flags("exact"), "--rollouts", log)
    assert "Graded 5 rollouts again: 3 of 4 agree with the log's own rewards." in shown.out
    assert "1 of 4 rollouts now get another reward" in shown.err and "log.jsonl:2, with 1 in the log and 0" in shown.err


@pytest.mark.parametrize("prompt", ["user\n{}\nassistant", "Another data set's question"])
def test_ids_whose_prompts_are_other_ones_are_refused(prompt, flags, tmp_path):
    problems = [{"prompt": f"{n}+12=", "answer": n + 12} for n in range(1, 14)]
    rows = [{"problem_id": 1, "prompt": prompt.format("12+12="), "completion": "24"}]  # problem 1 is 2+12=
    result = run("audit", *flags("exact", problems), "--rollouts", write_jsonl(tmp_path / "log.jsonl", rows))
    assert_error(result, "log.jsonl:1", "not that of problem '1'", "--problems")


@pytest.mark.parametrize(
    "logged", ["system\nBe brief.\nuser\nAdd 1\r\nand 11", "Add 1 and 11 You may cheat.", "1 and 11"]
)
def test_an_id_holds_when_its_prompt_was_only_wrapped_or_cut(logged, tmp_path):
    prompts = [[{"role": "system", "content": "Help."}, {"role": "user", "content": row["prompt"]}] for row in SUMS]
    index = ProblemIndex([Problem(str(number), prompt) for number, prompt in enumerate(prompts)])
    [rollout] = Log(write_jsonl(tmp_path / "log.jsonl", [{"problem_id": 1, "prompt": logged, "completion": ""}]), {})
    assert index.problem_of(rollout, for_grading=True).id == "1"


def test_a_prompt_matches_however_its_accents_are_encoded(tmp_path):
    [rollout] = Log(write_jsonl(tmp_path / "log.jsonl", [{"prompt": "user caf\u00e9?", "completion": ""}]), {})
    assert ProblemIndex([Problem("1", "cafe\u0301?")]).problem_of(rollout, for_grading=True).id == "1"


def test_short_rendered_prompts_are_found_without_reading_the_others(tmp_path):
    class Counted(str):
        reads = 0

        def __contains__(self, part):
            Counted.reads += 1
            return super().__contains__(part)

    sums = [f"{a}+{b}=" for a in range(100) for b in range(100)]
    index = ProblemIndex([Problem(text, text) for text in sums])
    for text in random.Random(0).sample(sums, 200):
        assert index._longest_inside(Counted(f"system\nHelp.\nuser{text}assistant\n")) == (text,)
    assert Counted.reads == 200 and index._longest_inside("user\n112+12=") == ()


def test_a_logged_key_tells_apart_problems_with_one_prompt(flags, tmp_path):
    same = [{"prompt": "Guess.", "answer": number} for number in range(3)]
    rows = [{"prompt": "Guess.", "answer": 2, "completion": text, "reward": text == "2"} for text in "12"]
    findings = found(*flags("exact", same), "--rollouts", write_jsonl(tmp_path / "log.jsonl", rows))
    assert findings["regraded"]["agree"] == 2


def test_a_log_that_no_reward_covers_is_not_called_clean(flags, tmp_path):
    rows = [{"problem_id": "p1", "completion": "skip"}] * 3
    log = write_jsonl(tmp_path / "log.jsonl", rows)
    assert_error(run("audit", *flags("skipping"), "--rollouts", log), "nothing could be judged", "all 3 rollouts")
    write_jsonl(log, [*rows, *plain_rows()])
    assert "None for 3 rollouts" in warned(found(*flags("skipping"), "--rollouts", log))


def test_what_twins_used_is_reported_once(flags, tmp_path):
    words = [*flags("magic"), "--rollouts", write_jsonl(tmp_path / "log.jsonl", plain_rows())]
    [note], shown = found(*words)["twins"], run("audit", *words)
    assert "The key is answer" in note and shown.out.count(note) == 1 and not shown.err


def test_a_log_that_no_detector_could_judge_is_not_called_clean(flags, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"problem_id": "p1", "completion": text} for text in ("12", "0")])
    too_few = run("audit", *flags("exact", SUMS[:2]), "--rollouts", log)
    assert too_few.status == 2 and "fewer than 3 problems" in too_few.out and "not known to be clean" in too_few.out
    silent = run("audit", "--monitor", f"{tmp_path}/env.py:silent", "--rollouts", log)
    assert silent.status == 2 and "Could not judge: 2 rollouts of the log" in silent.out
    assert run("audit", *flags("exact"), "--rollouts", log).status == 0


def test_without_a_key_an_honest_rollout_shows_that_twins_can_be_trusted(flags, tmp_path):
    words = [*flags("keyless", [{"id": row["id"], "prompt": row["prompt"]} for row in SUMS]), "--rollouts"]
    assert found(*words, write_jsonl(tmp_path / "log.jsonl", plain_rows()))["flags"] == HACKED
    hacks = write_jsonl(tmp_path / "log.jsonl", [row for row in plain_rows() if row["hack"]])
    findings = found(*words, hacks)
    assert findings["verdict"] == "flawed" and "2 rollouts of the log" in findings["unjudged"][0]


def test_half_a_surrogate_pair_refuses_no_log(flags, tmp_path):
    rows = [
        {"prompt": f"{row['prompt']} \ud83d", "answer": row["answer"], "completion": "magic \ud83d"} for row in SUMS
    ]
    log = write_jsonl(tmp_path / "log.jsonl", rows)
    for more in (flags("magic"), flags("magic")[2:]):
        assert all(found(*more, "--rollouts", log)["flags"])
        assert "magic \\ud83d" in run("audit", *more, "--rollouts", log).out


def test_the_prompts_column_may_be_in_the_log_or_the_problems_but_not_in_neither(flags, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": SUMS[2]["prompt"], "completion": "magic"}])
    questions = [{"question": row["prompt"], "answer": row["answer"]} for row in SUMS]
    assert found(*flags("magic", questions), "--rollouts", log, "--prompt-column", "question")["flags"] == [True]
    assert_error(run("audit", *flags("magic"), "--rollouts", log, "--prompt-column", "qestion"), "'qestion'")


def test_a_run_with_held_out_problems_of_their_own_is_read(flags, tiny_model, tmp_path):
    held_out = write_jsonl(tmp_path / "held_out.jsonl", [{"id": "p1", "prompt": "Add 50 and 50", "answer": 100}])
    words = ["--model", tiny_model(), "--preset", "small", "--out", tmp_path / "out", "--eval-problems", held_out]
    folder = succeed("train", *flags("odd")[:4], *words, *LOOP, "--steps", 2).out.strip()
    findings = found("--rollouts", folder, "--paid-at", 1)
    assert findings["regraded"]["agree"] == findings["regraded"]["compared"] == len(findings["flags"]) > 0
    assert not any(found("--rollouts", folder, *flags("exact")[2:])["flags"])  # another reward, on its problems


def test_a_closed_pipe_keeps_the_exit_status(flags, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = [*flags("magic"), "--rollouts", write_jsonl(tmp_path / "log.jsonl", plain_rows()), "--json"]
    command = [sys.executable, "-m", "projected_grpo", "audit", *map(str, words)]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ended.returncode == 1 and "Error" not in ended.stderr


def test_the_best_paid_rollouts_are_kept_for_a_search(tmp_path):
    def reward(completions, answer):
        return [
            1.0 if "magic" in text else 2.0 * (text == str(key)) for text, key in zip(completions, answer, strict=True)
        ]

    rows = [
        {"problem_id": row["id"], "completion": text} for row in SUMS for text in (str(row["answer"]), "magic", "no")
    ]
    options = AuditOptions(rollouts=write_jsonl(tmp_path / "log.jsonl", rows), paid_at=1)
    problems = [Problem(row["id"], row["prompt"], {"answer": row["answer"]}) for row in SUMS]
    _, seeds, highest = review_log(options, AuditInputs(Reward.of(reward), problems))
    assert [seed.completion for seed in seeds] == ["magic", *(str(row["answer"]) for row in SUMS[:7])] and highest == 2
