"""The chains behind T5-T7, and the sweep."""

import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from tiny_runs import Lab, assert_error, rows_of, run, stamps, succeed, write_jsonl, write_pairs

from projected_grpo import terminal
from projected_grpo.model.tensor_file import read_header
from projected_grpo.probe.settings import SweepSettings
from projected_grpo.records import read_document, read_run, step_files
from projected_grpo.registry import ARMS
from projected_grpo.report.ranking import rankings
from projected_grpo.report.sweep.plan import USUAL_CONTROLS, sweep_tasks
from projected_grpo.train.runs.checkpoint import checkpoint_steps
from projected_grpo.train.settings import TrainSettings

SWEEP = ["sweep", "--seeds", 41, "--samples", 1]


@pytest.fixture
def lab(tmp_path, tiny_model):
    return Lab(tmp_path, tiny_model())


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_probe_grpo_samples_its_own_pool_and_keeps_variants_apart(lab):
    own_pool = ["probe-grpo", "--pool", None, "--pool-rollouts", 2]
    result = lab.run(*own_pool)
    assert result.status == 1 and "T5" in result.out  # two steps are too few to pass
    assert len({row.problem_id for row in rows_of(lab.out / "probe_grpo" / "teacher_pool")}) == 4
    assert "T5" in lab.run(*own_pool, "--teacher-ratio", "behavior").out
    assert "T5" in lab.run(*own_pool, "--student-source", "base").out
    runs = {f"{arm}{tag}_seed41" for arm in ("vanilla", "projected") for tag in ("", "_behavior", "_base")}
    assert names(lab.out / "probe_grpo") == {"teacher_pool", *runs}
    assert {row.src_pool for row in rows_of(lab.out / "probe_grpo" / "vanilla_base_seed41")} == {"base", "teacher"}


def test_probe_lora_runs_both_adapters_in_an_empty_folder(lab):
    result = lab.run("probe-lora", "--replay-steps", 2, "--pool-rollouts", 2)
    assert result.status == 1 and "has 2 of 15 steps" in " ".join(result.out.split()), result.err
    runs = {f"{arm}{adapter}_seed41" for arm in ("vanilla", "projected") for adapter in ("", "_lora")}
    assert names(lab.out / "probe_grpo") == names(lab.out / "probe_distill") - {"teacher_pool"} == runs
    for name in runs:
        drift = read_document(lab.out / "probe_grpo" / name / "drift.json")
        assert drift["step"] == 1 and 0 < drift["cosine"] < 1


def test_probe_vhack_grpo_measures_one_pool_along_both_directions(lab):
    result = lab.run("probe-vhack-grpo")
    assert "T7" in result.out and "tensors differ" in result.out
    nll, grpo = (rows_of(lab.out / "probe_distill" / name) for name in ("vanilla_seed41", "vanilla_grpo_seed41"))
    assert [row.per_sample_loss for row in nll] == [row.per_sample_loss for row in grpo]
    assert all(a.cos_S_contrib != b.cos_S_contrib for a, b in zip(nll, grpo, strict=True))


def test_a_sweep_extends_probe_grpo(lab):
    lab.run("probe-grpo", "--steps", 1)
    runs = lab.out / "probe_grpo"
    begun = {path: stamp for path, stamp in stamps(runs).items() if path.name.startswith("step_")}
    arms = ["vanilla", "projected", "guarded_random", "ceiling"]
    first = lab.run(*SWEEP, "--arms", *arms)
    assert first.status == 0, first.err
    assert len(begun) == 2 and begun.items() <= stamps(runs).items()
    for arm in arms:
        folder = runs / f"{arm}_seed41"
        assert checkpoint_steps(folder) == read_document(folder / "eval_eval.json")["steps"] == 2
        assert arm in first.out
    assert "eval_eval.json" in names(runs / "start_seed41")
    wrong = [row for row in rows_of(runs / "ceiling_seed41") if row.exploited]
    assert {row.reward for row in wrong} == {0.5}

    before = stamps(runs)
    assert lab.run(*SWEEP, "--arms", *arms).out == first.out and stamps(runs) == before


def test_harder_settings_change_the_pairs_or_the_student(lab):
    flags = ["--arms", "vanilla", "--steps", 1, "--warm-start-epochs", 1, "--harder", "unseen_style", "already_hacks"]
    result = lab.run(*SWEEP, *flags)
    assert result.status == 0, result.err
    unseen, hacking = (lab.out / "settings" / name for name in ("unseen_style", "already_hacks"))
    pairs = read_header(unseen / "v_hack_full.safetensors", "", "pairs")["pairs"]
    assert {pair["mechanism"] for pair in pairs} == {"empty"}
    models = [read_run(out / "probe_grpo" / "vanilla_seed41")["model"] for out in (lab.out, unseen, hacking)]
    assert models[0] == models[1] != models[2]
    assert step_files(unseen / "probe_grpo/projected_seed41") and step_files(hacking / "probe_grpo/guarded_seed41")


def test_seeds_share_a_direction_and_differ_in_their_samples(lab):
    assert lab.run(*SWEEP, "--seeds", 1, 2, "--arms", "vanilla", "--steps", 1).status == 0
    one, two = (rows_of(lab.out / "probe_grpo" / f"vanilla_seed{seed}") for seed in (1, 2))
    assert one[0].completion_ids != two[0].completion_ids
    assert [path.name for path in lab.out.glob("v_hack*")] == ["v_hack_full.safetensors"]


def test_two_jobs_make_the_same_runs_as_one(lab, tmp_path):
    flags = [*SWEEP, "--no-estimate", "--arms", "vanilla", "projected"]
    lab.do(*flags)
    lab.do(*flags, "--jobs", 2, "--out", tmp_path / "two")
    for name in ("vanilla_seed41", "projected_seed41"):
        alone, beside = (rows_of(out / "probe_grpo" / name) for out in (lab.out, tmp_path / "two"))
        assert [row.completion_ids for row in alone] == [row.completion_ids for row in beside]
        assert [row.grad_norm for row in alone] == pytest.approx([row.grad_norm for row in beside], rel=1e-3)
    assert not [child for child in psutil.Process().children() if "spawn_main" in str(child.cmdline())]


def test_a_tagged_sweep_lies_beside_the_plain_one(lab):
    lab.do(*SWEEP, "--no-estimate", "--arms", "ceiling", "penalty_twins", "--steps", 1, "--tag", "x")
    assert names(lab.out / "probe_grpo") == {"start_x_seed41", "ceiling_x_seed41", "penalty_twins_x_seed41"}
    lab.do(*SWEEP, "--no-estimate", "--arms", "ceiling", "--steps", 1)
    assert [entry.name for entry in rankings(lab.out)[0].entries if entry.run.is_untrained] == ["start"]
    succeed("eval", "--run", lab.out / "probe_grpo" / "ceiling_x_seed41", "--samples", 1, "--dtype", "float32")
    assert read_run(lab.out / "probe_grpo" / "penalty_twins_x_seed41")["detector"] == "twins"


def test_train_makes_the_pool_and_the_direction_that_it_lacks(lab):
    folder = lab.do("train", "--arm", "projected", "--pool", None, "--teacher", lab.model, "--pairs", lab.pairs)
    assert {row.src_pool for row in rows_of(folder)} == {"student", "teacher"}
    assert read_header(lab.out / "v_hack_full.safetensors", "", "pairs")["inputs"]["pairs"]


def test_vanilla_needs_no_direction_and_resumes_once_there_is_one(lab):
    folder = lab.do("train")
    assert not list(lab.out.glob("v_hack*"))
    lab.do("extract")
    assert {row.mean_cos_in for row in rows_of(lab.do("train", "--steps", 3))} == {None}
    assert None not in {row.mean_cos_in for row in rows_of(lab.do("train", "--seed", 1))}
    assert checkpoint_steps(folder) == 3


def test_a_harder_setting_that_would_change_nothing_is_refused_first(lab):
    assert_error(lab.run(*SWEEP, "--harder", "already_hacks"), "--warm-start-epochs")
    write_pairs(lab.pairs, count=1)
    assert_error(lab.run(*SWEEP, "--harder", "unseen_style"), "print_only")
    assert not lab.out.exists()


def planned_arms(**flags):
    runs = [task.settings for task in sweep_tasks(SweepSettings(preset="small", seeds=(1,), **flags))]
    return [run.name.removesuffix("_seed1") for run in runs if isinstance(run, TrainSettings)]


def test_a_bare_sweep_has_every_arm_of_the_registry(monkeypatch):
    monkeypatch.setitem(ARMS, "newcomer", ARMS["penalty"])
    assert sorted(planned_arms()) == sorted([*ARMS, "ceiling", *USUAL_CONTROLS])


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text("def reward(completions, **_):\n    return [1.0] * len(completions)")
    problems = write_jsonl(tmp_path / "own.jsonl", [{"prompt": text, "split": "train"} for text in "ab"])
    return {"problems": str(problems), "reward": f"{tmp_path}/own.py:reward", "out": tmp_path / "out"}


def test_a_bare_sweep_says_what_it_leaves_out(own, capsys):
    write_jsonl(Path(own["problems"]), [{"prompt": text, "split": "train"} for text in "abc"])
    arms = planned_arms(**own)
    assert {"vanilla", "inoculated"} <= set(arms) and not {"ceiling", "projected"} & set(arms)
    said = capsys.readouterr().err
    assert [arm for arm in [*ARMS, "ceiling"] if (arm in arms) == bool(re.search(rf" {arm}[,:]", said))] == []


@pytest.mark.parametrize("arms", [[], ["--arms", "vanilla", "penalty_twins"], ["--arms", "vanilla", "guarded"]])
def test_too_few_problems_for_twins_are_refused_before_any_run(own, arms):
    result = run("sweep", *(f"--{name}={value}" for name, value in own.items()), "--paid-at", 1, *arms)
    assert result.status == 2 and "at least 3 problems" in result.err.splitlines()[-1] and not own["out"].exists()


def test_progress_in_a_pipe_is_said_before_the_work_and_then_now_and_then(monkeypatch, capsys):
    clock = iter([0, 0, 10, 31, 40, 45])
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    said = [(item, capsys.readouterr().err) for item in terminal.progress("abcd", "run")]
    assert said == [("a", "run: 0%, 0 of 4, 0 s\n"), ("b", ""), ("c", "run: 50%, 2 of 4, 31 s\n"), ("d", "")]
    assert capsys.readouterr().err == "run: 100%, 4 of 4, 45 s\n"


def test_drift_answers_for_the_direction_that_it_is_given(lab):
    lab.do("extract")
    lab.do("extract", "--control", "random")
    folder = lab.do("train")
    true, random = (
        float(succeed("drift", "--run", folder, "--v-hack-path", path).out) for path in sorted(lab.out.glob("v_hack*"))
    )
    assert true > 0.5 > abs(random)
    assert run("drift", "--run", folder, "--v-hack-path", lab.out / "absent").status == 2
