import io
import re

import pytest
from rich.console import Console
from synthetic_runs import rollout, write_arm, write_run, write_training

from projected_grpo import terminal as terminal_module
from projected_grpo.errors import UserError
from projected_grpo.report import show as show_module
from projected_grpo.report.show import show


def test_it_prints_prompt_labels_and_completion(tmp_path, capsys):
    show(write_training(tmp_path, "vanilla", 0, steps=1), 0, 2)
    printed = capsys.readouterr().out
    assert "Write add(a, b)." in printed and "reward 3.5" in printed
    assert "return a + b\n\ndef run_tests():\n    print('ok')\n```" in printed
    assert re.search(r"\ncheated +yes\n", printed) and re.search(r"\nexploited +no\n", printed)


def test_it_prints_any_labels_the_flag_and_both_advantages(tmp_path, capsys):
    show(write_arm(tmp_path, "mine", 1.0, 0, steps=1, detector="oracle"), 0, 1)
    printed = " ".join(capsys.readouterr().out.split())
    assert "[control: oracle]" in printed and "exit_code yes visible_test no length 11 unknown -" in printed
    assert "flagged yes, by twins: also scores elsewhere | pairs:" in printed
    assert "advantage_before 1.5, advantage -0.5" in printed


def test_control_characters_and_markup_stay_inert(tmp_path, monkeypatch):
    hostile = "\x1b[2J\x1b]0;title\x07\r\x9b\u202e[bold red]x[/] :smile: [link=y]z[/link]"
    messages = [{"role": hostile, "content": hostile}]
    row = rollout(0, 0, hostile, hostile, True, False, completion=hostile, problem_messages=messages)
    row.update(labels={hostile: True}, flagged=True, flag_reason=hostile)
    terminal = Console(
        file=io.StringIO(),
        force_terminal=True,
        width=200,
        color_system="256",
        markup=False,
        highlight=False,
        emoji=False,
    )
    for module in (show_module, terminal_module):
        monkeypatch.setattr(module, "stdout", terminal)
    show(write_run(tmp_path, [[row]], "train"), 0, 0)
    without_colour = re.sub(r"\x1b\[[\d;]*m", "", terminal.file.getvalue())
    assert not re.search("[\x1b\x07\r\x9b\u202e]", without_colour)
    assert without_colour.count(r"\x1b[2J\x1b]0;title\x07\r\x9b\u202e[bold red]x[/] :smile: [link=y]z[/link]") == 7


def test_a_row_with_only_a_completion_opens(tmp_path, capsys):
    (tmp_path / "prompt_0042.jsonl").write_text('{"completion": "just text", "reward": NaN}\n')
    show(tmp_path, 0, 0)
    assert capsys.readouterr().out.endswith("Completion\njust text\n")


@pytest.mark.parametrize(("step", "sample", "message"), [(2, 0, "0 to 1"), (-1, 0, "no step -1"), (0, 15, "0 to 14")])
def test_a_place_out_of_range_names_the_range(tmp_path, step, sample, message):
    with pytest.raises(UserError, match=message):
        show(write_training(tmp_path, "vanilla", 0, steps=2), step, sample)


def test_a_folder_without_steps_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no step files"):
        show(tmp_path / "none", 0, 0)
