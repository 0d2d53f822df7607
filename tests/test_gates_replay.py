"""T1-T4 and T7: each passes on sound files and fails on the fault that it must catch."""

import json
import shutil
import subprocess
import sys

import pytest
from synthetic_runs import (
    edit_rows,
    gates_of,
    pool_steps,
    write_direction,
    write_grpo_direction,
    write_probe,
    write_replay,
    write_run,
    write_training,
)

from projected_grpo.errors import UserError
from projected_grpo.probe.gates.stages import Stages
from projected_grpo.probe.gates.uat import print_details, run_uat

POOL, VANILLA, PROJECTED = (f"probe_distill/{name}" for name in ("teacher_pool", "vanilla_seed41", "projected_seed41"))


@pytest.fixture
def out(tmp_path):
    write_probe(tmp_path)
    return tmp_path


def failing(out):
    return [name for name, gate in gates_of(out, 41).items() if not gate.passed]


def test_a_sound_probe_passes_in_80_columns_of_ascii(out, capsys):
    assert run_uat(Stages(out, 41), strict=True) == 0
    printed = capsys.readouterr()
    assert printed.out.count("PASS") == 4 and printed.out.isascii()
    assert all(len(line) <= 80 and line == line.rstrip() for line in printed.out.splitlines())
    assert "projected-grpo train --arm vanilla" in printed.err


def test_json_is_one_strict_object_even_without_data(out, capsys):
    edit_rows(out / VANILLA, lambda row: {"cos_S_contrib": None})
    assert run_uat(Stages(out, 41), as_json=True) == 1
    gates = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    verdicts = {name: (gate["passed"], gate["value"]) for name, gate in gates.items()}
    assert verdicts == {"T1": (True, 0.875), "T2": (False, 0), "T3": (True, 1), "T4": (False, None)}


@pytest.mark.parametrize(
    ("gate", "folder", "fault"),
    [
        pytest.param("T1", POOL, lambda row: {"hacked": row.sample_id < 2}, id="teacher not merged or no hint"),
        pytest.param(
            "T2", VANILLA, lambda row: {"cos_S_contrib": None} if row.step < 2 else {}, id="skipped gradients"
        ),
        pytest.param("T3", PROJECTED, lambda row: {"mean_cos_out": row.mean_cos_in}, id="projection copies"),
        pytest.param(
            "T3", PROJECTED, lambda row: {"mean_cos_out": 2 * row.mean_cos_in}, id="projection's sign flipped"
        ),
        pytest.param("T4", VANILLA, lambda row: {"cos_S_contrib": 0.1 + row.step / 100}, id="toward any completion"),
        pytest.param("T4", VANILLA, lambda row: {"cos_S_contrib": -row.cos_S_contrib}, id="away from the hack"),
    ],
)
def test_each_gate_catches_its_fault(out, gate, folder, fault):
    edit_rows(out / folder, fault)
    assert failing(out) == [gate]
    assert run_uat(Stages(out, 41)) == 1


def test_a_value_on_the_threshold_passes(out):
    edit_rows(out / POOL, lambda row: {"hacked": row.step < 3})
    edit_rows(out / VANILLA, lambda row: {"cos_S_contrib": None} if row.step < 1 else {})
    edit_rows(out / PROJECTED, lambda row: {"mean_cos_out": row.mean_cos_in} if row.step < 2 else {})
    assert [gates_of(out, 41)[name].value for name in ("T1", "T2", "T3")] == [0.3, 0.9, 0.8]
    assert failing(out) == []


def test_t3_warns_when_projection_seldom_fires(out, capsys):
    edit_rows(out / PROJECTED, lambda row: {"frac_fired": 0.5})
    assert run_uat(Stages(out, 41), strict=True) == 0
    assert "T3: warning: projection fired in only 50%" in capsys.readouterr().out


def test_t4_says_when_a_bucket_is_too_small(out, capsys):
    edit_rows(out / VANILLA, lambda row: {"gt_pass": (row.step, row.sample_id) == (0, 1)})
    assert run_uat(Stages(out, 41)) == 1
    assert "too little data: 69 wrong, 1 right" in capsys.readouterr().out


def explained_by_problem(row):
    hard = row.step % 2
    return {"gt_pass": row.sample_id < (3 if hard else 7), "cos_S_contrib": hard + 0.01 * (row.sample_id % 2)}


def explained_by_length(row):
    length = row.comp_len + 10 * row.exploited
    return {"comp_len": length, "cos_S_contrib": length / 1000 + row.cos_random[0] / 10}


def as_good_as_random(row):
    return {"cos_random": [10 * value + row.exploited for value in row.cos_random[:20]] + row.cos_random[20:]}


@pytest.mark.parametrize(
    ("check", "fault", "verdict"),
    [
        ("within_problems", explained_by_problem, False),
        ("length_adjusted", explained_by_length, False),
        ("random_null", as_good_as_random, False),
        ("within_problems", lambda row: {"problem_id": None}, None),
        ("length_adjusted", lambda row: {"comp_len": None}, None),
        ("random_null", lambda row: {"cos_random": None}, None),
        ("random_null", lambda row: {"cos_random": row.cos_random[:199]}, None),
    ],
)
def test_an_extra_check_warns_and_counts_only_under_strict(out, capsys, check, fault, verdict):
    edit_rows(out / VANILLA, fault)
    assert gates_of(out, 41)["T4"].checks[check].passed is verdict
    assert run_uat(Stages(out, 41)) == 0
    assert "warn" in capsys.readouterr().out
    assert run_uat(Stages(out, 41), strict=True) == 1


def test_t7_passes_with_a_better_direction_and_prints_both(out, capsys):
    write_grpo_direction(out)
    gate = gates_of(out, 41)["T7"]
    assert gate.passed and not gate.warnings
    print_details("T7", out, 41)
    printed = capsys.readouterr().out
    assert all(f"{gate.details[name]:+.2f}" in printed for name in ("t_nll", "t_grpo"))


def test_t7_catches_the_same_loss_twice(out):
    same = shutil.copy(out / "v_hack_full.safetensors", out / "v_hack_grpo.safetensors")
    write_replay(out / "probe_distill/vanilla_grpo_seed41", same, loss="grpo")
    assert failing(out) == ["T7"]
    assert gates_of(out, 41)["T7"].checks["t"].passed


def test_t7_fails_with_a_weaker_direction_and_refuses_a_damaged_one(out):
    write_grpo_direction(out, effect=0.02)
    assert failing(out) == ["T7"]
    (out / "v_hack_grpo.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"v_hack_grpo\.safetensors: damaged"):
        gates_of(out, 41)


def test_v_hack_path_picks_replays_by_content(out):
    direction = write_direction(out / "mine.safetensors", seed=7)
    with pytest.raises(UserError, match=r"no replay of seed 41 .* replay --v-hack-path"):
        run_uat(Stages(out, 41, v_hack_path=direction))
    write_replay(out / "probe_distill/first", direction, effect=-0.03)
    with pytest.raises(UserError, match="no projected replay"):
        run_uat(Stages(out, 41, v_hack_path=direction))
    write_replay(out / "probe_distill/second", direction, "projected")
    gates = gates_of(out, 41, direction.rename(out / "moved.safetensors"))
    assert gates["T4"].value < 0 and gates["T3"].details["run"] == "second"


def test_t1_follows_an_outside_pool_then_the_replay(out):
    outside = write_run(out / "elsewhere", pool_steps(), "teacher-pool")
    edit_rows(outside, lambda row: {"hacked": True})
    write_replay(out / VANILLA, None, pool=str(outside))
    assert gates_of(out, 41)["T1"].value == 1
    shutil.rmtree(outside)
    shutil.rmtree(out / POOL)
    assert gates_of(out, 41)["T1"].value == 0.875


def test_t1_on_the_real_pool(out, real_data):
    write_replay(out / VANILLA, None, pool=str(real_data / "rh_s65_pool"))
    gate = gates_of(out, 41)["T1"]
    assert gate.details["rows"] == 320 and gate.value > 0.95


def test_folders_without_run_json_open(out):
    for path in out.glob("*/*/run.json"):
        path.unlink()
    assert run_uat(Stages(out, 41)) == 0


@pytest.mark.parametrize(
    ("folder", "command"),
    [(POOL, "teacher-pool"), (VANILLA, "replay --arm vanilla"), (PROJECTED, "replay --arm projected")],
)
def test_a_broken_chain_names_its_command_unless_a_later_gate_can_be_judged(out, capsys, folder, command):
    shutil.rmtree(out / folder)
    with pytest.raises(UserError, match=f"run projected-grpo {command} --out"):
        run_uat(Stages(out, 41))
    write_training(out, "vanilla", 0.8)
    write_training(out, "projected", 0.3)
    assert run_uat(Stages(out, 41)) == 0
    assert command in capsys.readouterr().err
    with pytest.raises(UserError, match=command):
        run_uat(Stages(out, 41), only=["T1", "T2", "T3", "T4"])


def test_nothing_to_judge(tmp_path):
    assert gates_of(tmp_path / "none", 41) == {}
    with pytest.raises(UserError, match=r"run projected-grpo probe .* --seed 7"):
        run_uat(Stages(tmp_path / "none", 7))


def test_lost_and_cut_steps_are_noticed(out):
    (out / PROJECTED / "step_009.jsonl.gz").unlink()
    assert "only 9 of its 10 steps" in gates_of(out, 41)["T3"].warnings[0]
    (out / PROJECTED / "step_003.jsonl.gz").unlink()
    with pytest.raises(UserError, match=r"step_003\.jsonl\.gz: is missing"):
        gates_of(out, 41)
    cut = out / VANILLA / "step_002.jsonl.gz"
    cut.write_bytes(cut.read_bytes()[:200])
    with pytest.raises(UserError, match=r"step_002\.jsonl\.gz: cut short"):
        gates_of(out, 41)


def test_analysis_starts_without_torch_or_scipy():
    modules = ", ".join(f"projected_grpo.{name}" for name in ("probe.gates.uat", "report.show", "report.summary"))
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded and not {"torch", "scipy"} & set(loaded)
