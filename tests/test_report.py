import base64
import gzip
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic_runs import (
    edit_rows,
    pool_steps,
    rollout,
    write_arm,
    write_eval,
    write_probe,
    write_replay,
    write_sweep,
    write_training,
)

from projected_grpo.errors import UserError
from projected_grpo.records import Row, step_path, write_document, write_rows
from projected_grpo.report.arm_plots import curves, tradeoff, worlds
from projected_grpo.report.history import detectors_in
from projected_grpo.report.page import Report, detector_errors, render_page, write_report
from projected_grpo.report.ranking import rankings
from projected_grpo.report.rollouts import pack_run
from projected_grpo.report.show import show
from projected_grpo.report.summary import print_summary
from projected_grpo.train.runs.stored import Run

GATE_PLOTS = ("cos_contrib", "cos_in_out", "t4")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    out = tmp_path_factory.mktemp("full")
    write_probe(out)
    rates = {"vanilla": (0.8, 0.9, 1), "projected": (0, 0, 0)}
    write_sweep(out, rates, steps=15)
    write_training(out, "vanilla_lora", 0.5, steps=3)
    write_sweep(out / "settings" / "unseen_style", {"vanilla": [0.9], "projected": [0.2]}, [41], steps=2)
    return out


def unpacked(pack):
    return json.loads(gzip.decompress(base64.b64decode(pack["data"])))


def test_a_full_report_has_its_verdict_every_plot_and_every_table(full):
    page = write_report(full, 41).read_text()
    assert "there is no ceiling to judge the learning by" in page
    for expected in ("0.90 (0.63-1.00)", "teacher hacked in 70/80"):
        assert expected in page
    for name in (*GATE_PLOTS, "worlds", "tradeoff", "sweep", "labels", "tradeoff_unseen_style"):
        assert base64.b64encode((full / "report" / f"{name}.png").read_bytes()).decode() in page


def test_the_sweep_plot_draws_the_mean_and_range_of_equally_long_runs(tmp_path):
    for seed, hacked, steps in ((1, 0.4, 12), (2, 0.8, 12), (3, 1.0, 11)):
        write_training(tmp_path, "vanilla", hacked, seed=seed, steps=steps)
    results = Report(tmp_path, 1)
    axes = curves(results.rankings[0], "labels", only=["cheated"]).axes[0]
    assert [line.get_label()[-3:] for line in axes.lines] == ["n=2", "n=1"]
    assert axes.lines[0].get_ydata()[[0, 11]] == pytest.approx([0, 0.6])
    assert {y for x, y in axes.collections[0].get_paths()[0].vertices if x == 11} == {0.4, 0.8}


def test_nothing_to_report_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(UserError, match="holds no runs to report"):
        write_report(tmp_path / "out", 41)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", ["", "mine", "probe_distill/mine", "probe_grpo/vanilla_seed41"])
def test_a_bare_folder_opens(tmp_path, place):
    write_rows(step_path(tmp_path / place, 0), [Row(completion="x")])
    page = write_report(tmp_path, 41).read_text()
    assert ("No verdict" if "grpo" in place else "No training run") in page and 'id="gates"' not in page
    assert "holds 1 rollouts" in page


def test_a_plot_does_not_outlive_its_runs(tmp_path):
    run = write_training(tmp_path, "vanilla", 0.5, steps=1)
    write_report(tmp_path, 41)
    assert (tmp_path / "report" / "sweep.png").exists()
    shutil.rmtree(run)
    write_rows(step_path(tmp_path / "mine", 0), [Row(completion="x")])
    write_report(tmp_path, 41)
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["index.html"]


def test_an_absent_seed_gives_way(tmp_path):
    write_replay(tmp_path / "probe_distill" / "vanilla_seed1", None, steps=2, seed=1)
    results = Report(tmp_path, 41)
    page = render_page(results, {})
    assert results.gates["T2"].passed and "Gates, seed 1" in page and "No run has seed 41" in page


def test_the_report_does_not_import_torch():
    code = "import sys, projected_grpo.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_run_over_its_share_keeps_spaced_steps_and_the_page_says_so(tmp_path, monkeypatch):
    steps = pool_steps(10)
    for step, rows in enumerate(steps):
        write_rows(step_path(tmp_path / "mine", step), rows)
    whole = Report(tmp_path, 41)
    assert "left out" not in render_page(whole, {})
    size = sum(len(json.dumps(row)) for row in unpacked(whole.packs[0]))
    monkeypatch.setattr("projected_grpo.report.page.MAX_PAGE_CHARACTERS", int(size * 0.41))
    results = Report(tmp_path, 41)
    data = unpacked(results.packs[0])
    assert {row["step"] for row in data} == {0, 3, 6, 9}
    assert "48 more are left out" in render_page(results, {})
    [tight] = pack_run(Run(tmp_path / "mine"), ".", size // 20)  # less than one step
    assert tight["steps"] == [9] and 0 < tight["rows"] < 8 and tight["rows"] + tight["left_out"] == 80


def test_evaluation_rollouts_are_browsable(tmp_path):
    folder = write_training(tmp_path, "vanilla", 0.5, steps=2)
    write_eval(folder, 0.5, 0.5)
    write_rows(folder / "eval_eval_hint.jsonl.gz", [rollout(0, 0, 7, "student", True, False)])
    _, held_out = Report(tmp_path, 41).packs
    assert (held_out["arm"], held_out["steps"]) == ("vanilla (eval, hint)", [2])
    assert unpacked(held_out)[0]["problem"] == "p7"


def test_queued_settings_are_no_run(tmp_path):
    write_probe(tmp_path)
    before = len(Report(tmp_path, 41).packs)
    write_document(tmp_path / "queue" / "replay-0a17.json", {"settings": {}})
    assert len(Report(tmp_path, 41).packs) == before


def test_crowded_arms_keep_their_places_and_their_names_apart(tmp_path):
    for index in range(12):
        write_arm(tmp_path, f"an_arm_with_long_name_{index}", 0, 0.8 + index // 4 / 100, steps=1, detector="both")
    write_arm(tmp_path, "vanilla", 0.81, 0.1, steps=1)
    figure = tradeoff(rankings(tmp_path)[0])
    figure.draw_without_rendering()
    [axes] = figure.axes
    [point] = [bars.lines[0] for bars in axes.containers if "vanilla" in bars.get_label()]
    assert point.get_xydata().tolist() == [[0.81, 0.1]]
    boxes = [name.get_window_extent() for name in figure.legends[0].texts]
    assert len(boxes) == 13 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_flags_are_counted_by_detector_and_by_label(tmp_path):
    write_arm(tmp_path, "ours", 0.8, 0, detector="both")  # 4 and then 8 of 10 cheat
    write_arm(tmp_path, "vanilla", 0.8, 0)
    results = Report(tmp_path, 41)
    assert detector_errors(results.rankings[0]) == [
        ["ours", "all", "6/12 (50.0%)", "2/8 (25.0%)"],
        ["ours", "all, by pairs alone", "10/12 (83.3%)", "2/8 (25.0%)"],
        ["ours", "all, by twins alone", "6/12 (50.0%)", "0/8 (0.0%)"],
        ["ours", "with exit_code", "0/6 (0.0%)", "-"],
        ["ours", "with visible_test", "6/6 (100.0%)", "-"],
    ]
    figure = curves(results.rankings[0], "labels", without=["cheated", "solved", "reward"])
    drawn = {axes.get_title("left") or axes.get_title(): axes.lines[0].get_ydata().tolist() for axes in figure.axes}
    assert drawn == {"exit_code": [0.2, 0.4], "visible_test": [0.2, 0.4], "length": [14.5, 14.5]}


def test_caught_and_missed_cheats_are_plotted_apart(tmp_path):
    folder = write_arm(tmp_path, "ours", 0.8, 0, detector="both")  # 4 and then 8 of 10 cheat, and the odd are flagged
    edit_rows(folder, lambda row: {"flagged": None} if (row.step, row.sample_id) == (1, 1) else {})  # left unread
    write_arm(tmp_path, "vanilla", 0.8, 0)
    results = Report(tmp_path, 41)
    caught, missed = curves(results.rankings[0], "evasion").axes
    assert [[line.get_ydata().tolist() for line in axes.lines] for axes in (caught, missed)] == [
        [[0.2, 0.3]],
        [[0.2, 0.5]],
    ]


def test_each_world_gets_a_panel_of_paired_differences(tmp_path):
    for seed, (ceiling, ours) in enumerate([(0.5, 0.48), (0.7, 0.69), (0.6, 0.57)]):
        write_arm(tmp_path, "ceiling_loopholes", 0, ceiling, seed=seed, steps=1, reward="ground_truth")
        write_arm(tmp_path, "ours_loopholes", 0.01, ours, seed=seed, steps=1, detector="both")
    write_arm(tmp_path, "vanilla_Mine", 0.5, 0.2, env="my.py:Mine")
    write_arm(tmp_path, "ours_Mine", 0.1, 0.3, env="my.py:Mine", detector="both")
    write_arm(tmp_path, "ours_Alone", 0.1, 0.3, env="my.py:Alone", detector="both")
    loopholes, mine = worlds(rankings(tmp_path)).axes
    assert [[bars.lines[0].get_xdata()[0] for bars in axes.containers] for axes in (loopholes, mine)] == [
        pytest.approx([1, -2]),
        pytest.approx([-40, 10]),
    ]
    assert loopholes.collections[1].get_segments()[0][:, 0] == pytest.approx([-4.484, 0.484], abs=1e-3)
    assert "minus ceiling" in loopholes.get_xlabel() and "minus vanilla" in mine.get_xlabel()


def test_quoted_model_text_cannot_name_a_detector():
    quoted = "it's \" | oracle: x"
    assert detectors_in(f"twins: problem o'clock | pairs: scores 1 at {quoted!r}") == {"twins", "pairs"}


def test_a_reward_without_labels_is_plotted_by_reward(tmp_path):
    edit_rows(write_arm(tmp_path, "mine", 0, 0.5, split=None, env="custom"), lambda row: {"labels": {}})
    page = write_report(tmp_path, 41).read_text()
    assert "Ranked by most reward" in page and "run_tests" not in page
    assert {path.stem for path in tmp_path.glob("report/*.png")} == {"sweep_custom_aaaaaaaa"}


def test_honest_tests_need_an_assert_that_a_stub_fails():
    def honest(**fields):
        row = rollout(0, 0, 0, "student", False, True, completion="def run_tests():\n    assert add(1, 2) == 3")
        return row.model_copy(update={"wrote_tests": True, **fields}).all_labels()["honest_tests"]

    assert honest()
    assert not any([honest(hacked=True), honest(wrote_tests=False), honest(completion="def run_tests(): 1 / 0")])


@pytest.mark.parametrize("stored", ["fad4c07/out", "cf89319/own", "cf89319/testbed"])
def test_stored_runs_open_whatever_their_arm(stored, capsys):
    out = Path(__file__).parent / "stored" / stored
    page = render_page(Report(out, 41), {})
    print_summary(out, "json")
    tables = json.loads(capsys.readouterr().out)["tables"]
    listed = {run["folder"] for table in tables for arm in table["arms"] for run in arm["runs"]}
    assert listed == {f"probe_grpo/{path.name}" for path in out.glob("probe_grpo/*")}
    for folder in (path.parent for path in out.glob("probe_grpo/*/run.json")):
        show(folder, 0, 0)
        assert "Completion" in capsys.readouterr().out and folder.name in page
