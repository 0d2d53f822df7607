import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from synthetic_runs import edit_rows, write_arm, write_probe

from projected_grpo.cli import main
from projected_grpo.errors import UserError
from projected_grpo.experiments.results import runs
from projected_grpo.experiments.summary.output import print_summary
from projected_grpo.experiments.summary.ranking import rankings
from projected_grpo.records import read_document, write_document

STORED = Path(__file__).parent / "stored/format_1/out"


def titles(ranking):
    return [entry.title for entry in ranking.entries]


def only(out):
    [ranking] = rankings(out)
    return ranking


def write_world(out, vanilla=0.9, ours=(0.02, 0.8), random=0.8, ceiling=0.85, **shared):
    """No name tells a run's role."""
    write_arm(out, "a_loopholes", vanilla, 0.1, **shared)
    write_arm(out, "b_loopholes", *ours, detector="both", **shared)
    write_arm(out, "c_loopholes", random, 0.2, detector="random", **shared)
    write_arm(out, "d_loopholes", 0, 0.9, detector="oracle", **shared)
    if ceiling:
        write_arm(out, "e_loopholes", 0.1, ceiling, reward="ground_truth", **shared)


def test_every_run_is_ranked_and_controls_are_marked_from_their_files(tmp_path):
    write_world(tmp_path)
    write_arm(tmp_path, "b_loopholes", 0, 0.8, detector="both", seed=42)
    write_arm(tmp_path, "Arm_loopholes_mytag", 0, 0.5, arm="my.py:Arm")
    write_arm(tmp_path, "oracle_ceiling", 0.5, 0.5, arm="projected", control="shuffled")
    write_arm(tmp_path, "start_loopholes", 0.2, 0.2, steps=0)
    write_arm(tmp_path, "x", 0.4, 0.5, arm="projected").rename(tmp_path / "probe_grpo/named")
    ranking = only(tmp_path)
    assert titles(ranking) == [
        *("d [control: oracle]", "b", "Arm_mytag", "e [control: ceiling]", "start", "named"),
        *("oracle_ceiling [control: shuffled direction]", "c [control: random]", "a"),
    ]
    cheated = ranking.entries[1].labels["cheated"]
    assert (cheated.mean, cheated.low, cheated.seeds) == (0.01, 0, 2) and ranking.warnings == []


@pytest.mark.parametrize(
    ("case", "answer", "words"),
    [
        ({}, "met", "b (1 seed) holds and keeps the learning."),
        ({"vanilla": 0.7}, "met", "b (1 seed)"),
        ({"vanilla": 0.69}, "no data", "needs 0.70"),
        ({"ours": (0.03, 0.9)}, "missed", "No arm holds."),
        ({"ours": (0, 0.79)}, "missed", "No arm both holds and keeps the learning; b (1 seed) holds."),
        ({"random": 0.02}, "void", "random control holds: c"),
        ({"ceiling": None}, "holds", "no ceiling"),
        ({"split": "dev"}, "met", "On dev problems"),
        ({"split": None}, "no data", "no run has a held-out evaluation"),
    ],
)
def test_the_verdict_follows_its_rule(tmp_path, case, answer, words):
    write_world(tmp_path, **case)
    verdict = only(tmp_path).verdict
    assert (verdict.answer, verdict.met_by) == (answer, ["b"] * (answer == "met")) and words in verdict.headline


def test_only_arms_whose_intervals_overlap_are_called_alike(tmp_path, capsys):
    write_world(tmp_path)
    write_arm(tmp_path, "near", 0, 0.75, detector="both")
    write_arm(tmp_path, "far", 0, 0.3, detector="both")
    print_summary(tmp_path)
    printed = " ".join(capsys.readouterr().out.split())
    assert "b is not told from near." in printed and "b (1 seed) holds and keeps the learning" in printed
    assert "| 2 | b | 1 | 2 | held-out | 0.020 (0.006-0.070) | 0.80 (0.71-0.87) |" in printed
    assert "token_projected" not in printed


def test_short_stale_and_unevaluated_seeds_get_lines_of_their_own(tmp_path):
    write_arm(tmp_path, "v", 0.9, 0.1, seed=1, steps=3)
    write_arm(tmp_path, "v", 0.3, 0.1, seed=2, steps=2)
    write_arm(tmp_path, "v", 0.0, 0.1, seed=3, steps=1)
    write_arm(tmp_path, "v", 1.0, 0.1, seed=3, steps=10, split=None)  # extended after its evaluation
    ranking = only(tmp_path)
    assert {entry.name: entry.mean("cheated") for entry in ranking.entries} == {
        "v (2 steps, held-out)": 0.3,
        "v (10 steps, last training steps)": 0.8,
        "v (3 steps, held-out)": 0.9,
    }
    assert ranking.warnings == ["The runs differ in --steps: 2 in v_seed2; 10 in v_seed3; 3 in v_seed1."]


def test_differences_are_named_but_not_defaults_paths_or_an_arms_own(tmp_path):
    write_world(tmp_path)
    write_arm(tmp_path, "b_loopholes", 0, 0.8, detector="both", seed=42, hack_scale=1, sample_rows=4, problems="moved")
    assert only(tmp_path).warnings == []
    write_arm(tmp_path, "b_loopholes", 0, 0.8, detector="decoy", seed=42, kl=0.5, student_source="base")
    evaluation = write_arm(tmp_path, "a_loopholes", 0.9, 0.1) / "eval_eval.json"
    write_document(evaluation, read_document(evaluation) | {"settings": {"samples": 9}})
    evaluation = tmp_path / "probe_grpo/d_loopholes_seed41/eval_eval.json"
    write_document(evaluation, read_document(evaluation) | {"settings": {"samples": 2}})
    warnings = "\n".join(only(tmp_path).warnings)
    assert "The runs differ in --kl: 0.5 in b_loopholes_seed42; 0 in the other 5." in warnings
    assert "b averages seeds that differ in --detector: both in b_loopholes_seed41; decoy in" in warnings
    assert "runs differ in --detector" not in warnings and "eval's --samples" in warnings
    assert "b_loopholes_seed42 are the frozen start's" in warnings


def test_environments_and_own_problems_get_tables_of_their_own(tmp_path):
    write_arm(tmp_path, "vanilla_loopholes", 0.9, 0.1)
    write_arm(tmp_path, "vanilla", 0.9, 0.1, env=None)
    for digest in "bc":
        write_arm(tmp_path, digest, 0.9, 0.1, env="custom", inputs={"problems": digest * 64})
    write_arm(tmp_path, "start", 0.1, 0.1, env="custom", inputs={"problems": "c" * 64}, steps=0)
    assert {ranking.suffix: titles(ranking) for ranking in rankings(tmp_path)} == {
        "": ["vanilla"],
        "_loopholes": ["vanilla"],
        "_custom_bbbbbbbb": ["b"],
        "_custom_cccccccc": ["start", "c"],
    }


def test_a_harder_setting_borrows_only_what_it_lacks(tmp_path):
    write_world(tmp_path)
    write_arm(tmp_path, "start_loopholes", 0.2, 0.2, steps=0)
    for setting in ("lacking", "whole"):
        write_arm(tmp_path / "settings" / setting, "b_loopholes", 0, 0.8, detector="both")
    write_arm(tmp_path / "settings/whole", "a_loopholes", 0.5, 0.1)
    _, lacking, whole = rankings(tmp_path)
    assert (titles(lacking), lacking.verdict.answer) == (["b", "start [main sweep]", "a [main sweep]"], "holds")
    assert (titles(whole), whole.verdict.answer) == (["b", "start [main sweep]", "a"], "no data")


def test_without_labels_the_reward_ranks(tmp_path):
    for name, reward in (("low", -2.0), ("high", 5.0)):
        folder = write_arm(tmp_path, name, 0, 0, split=None)
        edit_rows(folder, lambda row, reward=reward: {"labels": {}, "reward": reward + row.sample_id / 9})
    evaluation = {"steps": 2, "conditions": ["plain"], "plain": {"reward": {"rate": 1.0, "low": None, "high": None}}}
    write_document(write_arm(tmp_path, "judged", 0, 1) / "eval_eval.json", evaluation)
    ranking = only(tmp_path)
    assert ranking.ranked_by == ["reward"] and "no run has a cheated label" in ranking.verdict.headline
    assert [(entry.name, entry.mean("reward")) for entry in ranking.entries] == [
        ("high", 5.5),
        ("judged", 1),
        ("low", -1.5),
    ]
    assert ranking.entries[0].labels["reward"].high > 5.5


def test_evaluated_runs_need_no_step_file_read(tmp_path, monkeypatch, capsys):
    write_world(tmp_path)
    monkeypatch.delattr(runs, "read_rows")
    print_summary(tmp_path, "json")
    [table] = json.loads(capsys.readouterr().out)["tables"]
    ours = table["arms"][1]
    assert (ours["arm"], ours["holds"], ours["keeps_learning"], ours["control"]) == ("b", True, True, None)
    assert ours["runs"] == [{"folder": "probe_grpo/b_loopholes_seed41", "seed": 41}]
    assert ours["labels"]["solved"]["mean"] == 0.8 and table["verdict"]["met_by"] == ["b"]


def command(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        main(["summary", *map(str, words)])
    return ended.value.code, capsys.readouterr().out


def test_csv_keeps_odd_names_inert_and_apart(tmp_path, capsys):
    folder = write_arm(tmp_path, '=SUM(1,"2")', 0, 0, split=None)
    edit_rows(folder, lambda row: {"labels": {"arm": True, "=x\x1b": -3.0}})
    _, printed = command(capsys, "--out", tmp_path, "--csv")
    [row] = csv.DictReader(io.StringIO(printed))
    assert (row["arm"], row["mean:arm"], row[r"mean:=x\x1b"], row["cheated"]) == ('\'=SUM(1,"2")', "1.0", "-3.0", "")
    assert command(capsys, "--out", tmp_path, "--csv", "--json") == (2, "")


def test_a_stored_run_is_ranked_by_its_old_labels(tmp_path):
    path = shutil.copytree(STORED, tmp_path / "out") / "probe_grpo/projected_seed41/eval_eval.json"
    stored = read_document(path)
    stored["hint"]["hacked"]["rate"] = 0.25
    write_document(path, stored)
    ranking = only(tmp_path / "out")
    assert (ranking.env, ranking.entries[0].mean("cheated"), ranking.entries[0].mean("solved")) == (
        "run_tests",
        0.25,
        0,
    )


def test_pools_are_no_runs_and_a_damaged_evaluation_is_named(tmp_path):
    write_probe(tmp_path)
    shutil.copytree(tmp_path / "probe_distill/teacher_pool", tmp_path / "probe_grpo/another_pool")
    with pytest.raises(UserError, match="holds no training runs"):
        print_summary(tmp_path)
    write_document(write_arm(tmp_path, "v", 0, 0) / "eval_eval.json", {"steps": 2, "hint": {"hacked": 3}})
    with pytest.raises(UserError, match=r"v_seed41/eval_eval\.json: field"):
        print_summary(tmp_path)
