import re

import pytest
from tiny_runs import succeed


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")


def panels(*arguments):
    parts = re.split(r"╭─ (.*?) ─+╮", succeed(*arguments, "--help").out)
    return {title: re.findall(r"^│ ([\w-]+)", text, re.M) for title, text in zip(parts[1::2], parts[2::2], strict=True)}


def test_a_newcomers_five_commands_come_first():
    assert next(iter(panels().values())) == ["demo", "audit", "sweep", "summary", "report"]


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
