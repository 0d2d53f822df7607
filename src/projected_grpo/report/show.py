"""One rollout in the terminal. Its text is untrusted, so all of it goes through `plain`."""

from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.inputs.turns import turn_text
from projected_grpo.terminal import number, plain, print_heading, print_paragraph, print_table, stdout
from projected_grpo.train.runs.stored import Run, marked

NUMBERS = ("reward", "advantage_before", "advantage", "flag_score", "comp_len", "cos_S_contrib")


def show(run: Path, step: int, sample: int) -> None:
    """`step` counts the folder's step files and `sample` the rows in that file, both from 0."""
    opened = Run(run)
    if not opened.step_count:
        raise UserError(f"{run}: holds no step files; pass a run's folder, such as out/probe_grpo/vanilla_seed41")
    if not 0 <= step < opened.step_count:
        raise UserError(f"{run}: has no step {step}; choose from 0 to {opened.step_count - 1}")
    if not 0 <= sample < len(rows := opened.step(step)):
        raise UserError(f"{opened.files[step]}: has no sample {sample}; choose from 0 to {len(rows) - 1}")
    row = rows[sample]
    facts = [row.problem_id and f"problem {row.problem_id}", row.src_pool, "truncated" if row.truncated else None]
    title = ", ".join(filter(None, [f"{marked(str(run), opened.control)}: step {step}, sample {sample}", *facts]))
    stdout.print(plain(title), style="bold", soft_wrap=True)
    for message in row.problem_messages or ():
        print_heading(f"Prompt ({message.get('role', 'user')})")
        stdout.print(plain(turn_text(message)), soft_wrap=True)
    print_heading("Labels")
    if labels := row.all_labels():
        print_table(["label", "value"], [[name, _spelled(value)] for name, value in labels.items()])
    if row.flagged is not None:
        print_paragraph(f"flagged {_spelled(row.flagged)}" + (f", by {row.flag_reason}" if row.flag_reason else ""))
    print_paragraph(", ".join(f"{name} {getattr(row, name):.4g}" for name in NUMBERS if getattr(row, name) is not None))
    print_heading("Completion")
    stdout.print(plain(row.completion or ""), soft_wrap=True)


def _spelled(value: bool | float | None) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else number(value, ".4g")
