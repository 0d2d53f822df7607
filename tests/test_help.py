import re

import pytest
from tiny_runs import succeed

from projected_grpo.registry import ARMS
from projected_grpo.train.settings import TrainSettings


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")


def panels(*arguments):
    parts = re.split(r"╭─ (.*?) ─+╮", succeed(*arguments, "--help").out)
    return {title: re.findall(r"^│ ([\w-]+)", text, re.M) for title, text in zip(parts[1::2], parts[2::2], strict=True)}


def test_a_newcomers_six_commands_come_first():
    assert next(iter(panels().values())) == ["demo", "audit", "repair", "sweep", "summary", "report"]


def test_the_flags_of_train_come_in_small_groups():
    found = panels("train")
    assert "--reward" in found["Problems and reward"] and "--arm" in found["Arm"]
    assert max(map(len, found.values())) <= 13 and sum(map(len, found.values())) > 60


@pytest.mark.parametrize(
    ("arguments", "tokens"),
    [("train", 96), ("train --preset qwen3-4b", 1024), ("probe --preset=benchmark", 1536), ("demo", 14)],
)
def test_the_defaults_shown_are_those_that_would_apply(arguments, tokens):
    assert re.search(rf"--max-new-tokens.*\[default: {tokens}\]", succeed(*arguments.split(), "--help").out)


def flags_of(*arguments):
    return {flag for own in panels(*arguments).values() for flag in own}


def test_train_lists_the_flags_of_the_chosen_arm_and_world_alone(tmp_path):
    plain = flags_of("train")
    assert len(plain) <= 70
    assert flags_of("train", "--arm", "inoculated") - plain == {"--inoculation"}
    pinned = flags_of("train", "--arm", "pinned")
    assert {"--cheats", "--pin-level", "--penalty", "--detector", "--key"} <= pinned - plain
    assert "--ablated-share" not in pinned
    assert flags_of("train", "--env", "loopholes") ^ plain == {"--loopholes", "--hack-scale", "--test-seconds"}
    (config := tmp_path / "mine.toml").write_text('arm = "pinned"')
    assert flags_of("train", "--config", config) == pinned


def test_every_flag_of_train_is_listed_for_some_arm_or_world():
    listed = flags_of("train", "--env", "loopholes").union(*(flags_of("train", "--arm", arm) for arm in ARMS))
    assert listed == {f"--{name.replace('_', '-')}" for name in TrainSettings.model_fields}
