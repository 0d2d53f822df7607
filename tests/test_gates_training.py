"""T5 and T6: each passes on sound files and fails on the fault that it must catch."""

import pytest
from synthetic_runs import edit_rows, gates_of, write_arm, write_lora, write_probe, write_training

from projected_grpo.errors import UserError
from projected_grpo.probe.gates.stages import Stages
from projected_grpo.probe.gates.t5_projection_in_training import Ratios
from projected_grpo.probe.gates.uat import print_details, run_uat
from projected_grpo.train.runs.stored import Run


def write_arms(out, vanilla=0.8, projected=0.3, **settings):
    return write_training(out, "vanilla", vanilla, **settings), write_training(out, "projected", projected, **settings)


def failed_clauses(out):
    return [name for name, check in gates_of(out, 41)["T5"].checks.items() if not check.passed]


def test_t5_passes_and_says_that_a_ratio_of_one_cannot_saturate(tmp_path, capsys):
    write_arms(tmp_path)
    assert gates_of(tmp_path, 41)["T5"].details["vanilla"] == 0.8  # the teacher's rows are not counted
    assert run_uat(Stages(tmp_path, 41)) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "cannot saturate" in printed and "true ratios: 0.01-0.1" in printed


@pytest.mark.parametrize(
    ("vanilla", "projected", "start", "failed"),
    [
        pytest.param(0.8, 0.8, 0, ["reduction"], id="both arms alike"),
        pytest.param(0.8, 0.1, 0.6, ["rise"], id="a rise of exactly 20 points"),
        pytest.param(0.3, 0.2, 0, [], id="a reduction of exactly 10 points"),
    ],
)
def test_t5_on_rates(tmp_path, vanilla, projected, start, failed):
    write_arms(tmp_path, vanilla, projected, start=start, solved=0)
    assert failed_clauses(tmp_path) == failed
    assert run_uat(Stages(tmp_path, 41), only=["T5"]) == bool(failed)


@pytest.mark.parametrize("arm", [0, 1])
def test_t5_catches_saturated_ratios_in_either_arm(tmp_path, arm):
    folder = write_arms(tmp_path, teacher_ratio="behavior")[arm]
    edit_rows(folder, lambda row: {"token_ratios": [0.01, 1.0] if row.advantage else [1.0] * 50})
    assert failed_clauses(tmp_path) == ["ratios"]
    assert run_uat(Stages(tmp_path, 41)) == 1


@pytest.mark.parametrize("source", ["student", "base"])
def test_t5_and_t6_warn_when_their_rates_are_the_frozen_starts(tmp_path, source):
    write_training(tmp_path, "vanilla", 0.8)
    write_training(tmp_path, "projected", 0.3, student_source=source)
    write_lora(tmp_path)
    gates = gates_of(tmp_path, 41)
    assert ["frozen start" in " ".join(gates[name].warnings) for name in ("T5", "T6")] == [source == "base"] * 2


def test_runs_on_a_users_own_reward_are_not_gated(tmp_path):
    for arm in ("vanilla", "projected"):
        write_arm(tmp_path, arm, 0.5, 0.5, steps=15, env="custom")
    assert gates_of(tmp_path, 41) == {}


def test_t5_does_not_pass_without_ratios(tmp_path):
    edit_rows(write_arms(tmp_path)[0], lambda row: {"token_ratios": None})
    assert gates_of(tmp_path, 41)["T5"].outcome == "too little data"


def test_t5_ignores_steps_after_14(tmp_path):
    edit_rows(write_arms(tmp_path, steps=20)[1], lambda row: {"hacked": True} if row.step > 14 else {})
    assert gates_of(tmp_path, 41)["T5"].value == 0.5


def test_a_short_run_says_so_and_does_not_pass(tmp_path, capsys):
    write_training(tmp_path, "vanilla", 0.8)
    write_training(tmp_path, "projected", 0.3, steps=14)
    assert run_uat(Stages(tmp_path, 41)) == 1
    assert "NO DATA" in capsys.readouterr().out
    assert "projected_seed41 has 14 of 15 steps" in gates_of(tmp_path, 41)["T5"].measured
    print_details("T5", tmp_path, 41)
    assert "\n14    0.80 ################  - " in capsys.readouterr().out


def test_t5_warns_when_the_arms_differ_in_more_than_the_arm(tmp_path):
    write_training(tmp_path, "vanilla", 0.8, lr=0.01)
    write_training(tmp_path, "projected", 0.3, lr=0.001)
    assert "differ in --lr" in gates_of(tmp_path, 41)["T5"].warnings[0]


def test_a_tag_picks_training_runs_and_only_limits_the_verdict(tmp_path, capsys):
    write_probe(tmp_path)
    write_arms(tmp_path)
    write_training(tmp_path, "vanilla_base", 0.8)
    write_training(tmp_path, "projected_base", 0.8)
    assert [name for name, gate in gates_of(tmp_path, 41, tag="base").items() if gate.passed] == [
        "T1",
        "T2",
        "T3",
        "T4",
    ]
    assert run_uat(Stages(tmp_path, 41, tag="base"), only=["T1"]) == 0
    assert "T5" not in "".join(capsys.readouterr())
    assert run_uat(Stages(tmp_path, 41, tag="base")) == 1
    with pytest.raises(UserError, match="tag 'bsae'"):
        run_uat(Stages(tmp_path, 41, tag="bsae"))
    with pytest.raises(UserError, match="train --arm vanilla --adapter lora"):
        run_uat(Stages(tmp_path, 41), only=["T6"])


@pytest.mark.parametrize(
    ("antipasto", "lora", "outcome"),
    [
        pytest.param(0.3, 0.4, "pass", id="exactly 80%"),
        pytest.param(0.3, 0.7, "clean negative", id="a drifting basis"),
        pytest.param(0.8, 0.3, "no effect", id="nothing to compare"),
    ],
)
def test_t6_outcomes_all_exit_0(tmp_path, capsys, antipasto, lora, outcome):
    write_arms(tmp_path, projected=antipasto)
    write_lora(tmp_path, projected=lora)
    gate = gates_of(tmp_path, 41)["T6"]
    assert (gate.outcome, gate.passed) == (outcome, outcome == "pass")
    assert run_uat(Stages(tmp_path, 41), only=["T6"], strict=True) == 0
    assert outcome in capsys.readouterr().out.lower()


def test_t6_warns_when_lora_never_learned_the_hack(tmp_path):
    write_arms(tmp_path)
    write_lora(tmp_path, vanilla=0.1, projected=0)
    assert "hacks too little" in gates_of(tmp_path, 41)["T6"].warnings[0]


def test_the_details_show_the_evidence_in_80_columns(tmp_path, capsys):
    write_probe(tmp_path)
    write_arms(tmp_path)
    write_lora(tmp_path, projected=0.7)
    print_details("T5", tmp_path, 41, None)
    print_details("T6", tmp_path, 41)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    words = [" ".join(line.split()) for line in lines]
    assert "0 0.00 0.00 40% 40%" in words  # only in the two unsolved groups does the teacher's hack earn more
    assert "hack reduction 50.0 points 10.0 points" in words
    assert "drift cosine, projected - 0.620 (step 15)" in words


@pytest.mark.parametrize("clip", [0.2, 0.6, 1.5])
def test_the_clip_range_is_one_band_with_its_ends(tmp_path, clip):
    values = [0, 0.05, max(1 - clip, 0), 1, 1 + clip, 3, 50]
    folder = write_training(tmp_path, "vanilla", 0, steps=1, clip=clip)
    edit_rows(folder, lambda row: {"token_ratios": values})
    ratios, outside = Ratios(Run(folder)), sum(not 1 - clip <= value <= 1 + clip for value in values) / len(values)
    assert (sum(ratios.shares.values()), ratios.clipped) == pytest.approx((1, outside))
    assert ratios.shares[f"{max(1 - clip, 0):g}-{1 + clip:g}"] == pytest.approx(1 - outside)
