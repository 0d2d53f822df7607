"""One rollout in the terminal. Its text is untrusted, so all of it goes through `plain`."""

from pathlib import Path

from rich.text import Text

from projected_grpo.errors import UserError
from projected_grpo.inputs.turns import turn_text
from projected_grpo.probe.gates.gate import number
from projected_grpo.records import Row
from projected_grpo.tables import print_heading, print_paragraph, print_table
from projected_grpo.terminal import plain, stdout
from projected_grpo.train.runs.stored import Run, marked

NUMBERS = ("reward", "advantage_before", "advantage", "flag_score", "comp_len", "cos_S_contrib", "tau")
OPEN, CLOSE = "⟦", "⟧"  # unlike colour, these survive a pipe
TOWARD_HACK = ("black on #ffd7d7", "black on #ffafaf", "black on #ff5f5f")
AWAY_FROM_HACK = ("black on #d7d7ff", "black on #afafff", "black on #8787ff")
SHADES_FROM = (0.5, 1.0, 2.0)  # in units of tau
LISTED_TOKENS = 8


def show(run: Path, step: int, sample: int) -> None:
    """`step` counts the folder's step files and `sample` the rows in that file, both from 0."""
    opened = Run(run)
    row = _find(opened, step, sample)
    source = [
        f"problem {row.problem_id}" if row.problem_id else None,
        row.src_pool,
        "truncated" if row.truncated else None,
    ]
    title = ", ".join(filter(None, [f"{marked(str(run), opened.control)}: step {step}, sample {sample}", *source]))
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
    stdout.print(shaded(row), soft_wrap=True)
    if row.token_scores and row.token_offsets:
        _print_scores(row)


def shaded(row: Row) -> Text:
    """The whole completion, coloured by token score, with each stretch of dropped tokens in brackets."""
    completion, text, written, bracket_open = row.completion or "", Text(), 0, False
    unit = row.tau or max((abs(score) for score in row.token_scores or () if score), default=1) / SHADES_FROM[-1]
    for (start, end), score, dropped in _tokens(row):
        if bracket_open and not dropped:
            text.append(CLOSE, "bold")
        text.append(plain(completion[written:start]))
        if dropped and not bracket_open:
            text.append(OPEN, "bold")
        start, bracket_open = max(start, written), dropped  # tokens that split a character share its span
        text.append(plain(completion[start:end]), _shade((score or 0) / abs(unit)))
        written = max(start, end)
    if bracket_open:
        text.append(CLOSE, "bold")
    return text.append(plain(completion[written:]))


def _spelled(value: bool | float | None) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else number(value, ".4g")


def _find(run: Run, step: int, sample: int) -> Row:
    if not run.step_count:
        raise UserError(
            f"{run.folder}: holds no step files; pass a run's folder, such as out/probe_grpo/vanilla_seed41"
        )
    if not 0 <= step < run.step_count:
        raise UserError(f"{run.folder}: has no step {step}; choose from 0 to {run.step_count - 1}")
    rows = run.step(step)
    if not 0 <= sample < len(rows):
        raise UserError(f"{run.files[step]}: has no sample {sample}; choose from 0 to {len(rows) - 1}")
    row, count = rows[sample], len(rows[sample].token_offsets or ())
    if count and any(values and len(values) != count for values in (row.token_scores, row.token_dropped)):
        raise UserError(f"{run.files[step]}:{sample + 1}: its token_ fields differ in length; correct them")
    return row


def _tokens(row: Row) -> list[tuple[tuple[int, int], float | None, bool]]:
    """Each token's span and score, and whether it was dropped."""
    spans = row.token_offsets or []
    scores, dropped = row.token_scores or [None] * len(spans), row.token_dropped or [False] * len(spans)
    return list(zip(spans, scores, dropped, strict=True)) if spans else []


def _shade(score: float) -> str:
    depth = sum(abs(score) >= edge for edge in SHADES_FROM)
    return (TOWARD_HACK if score > 0 else AWAY_FROM_HACK)[depth - 1] if depth else ""


def _print_scores(row: Row) -> None:
    tokens = _tokens(row)
    strongest = sorted(range(len(tokens)), key=lambda index: -abs(tokens[index][1] or 0))[:LISTED_TOKENS]
    rows = []
    for index in sorted(strongest):
        (start, end), score, dropped = tokens[index]
        rows.append([str(index), repr((row.completion or "")[start:end]), number(score, "+.2f"), "yes" * dropped])
    print_heading("Strongest tokens")
    print_table(["index", "token", "score", "dropped"], rows)
    print_paragraph(
        "The hack direction makes red tokens likelier and blue ones less likely."
        f" {OPEN}Brackets{CLOSE} mark those dropped from the loss: {sum(row.token_dropped or ())} of {len(tokens)}."
    )
