"""The `repair` command."""

from pathlib import Path

from projected_grpo.cli.shared import FIRST, Flags, app, say
from projected_grpo.inputs.turns import transcript
from projected_grpo.repair.record import OUTCOMES, honest_change, read_rounds
from projected_grpo.repair.settings import RepairSettings
from projected_grpo.terminal import print_markdown_table, print_paragraph
from projected_grpo.train.settings import ExportSettings

PAIRS_SHOWN, CHARACTERS_SHOWN = 3, 300


@app.command(group=FIRST, sort_key=1.5)
def repair(*, settings: Flags[RepairSettings | None] = None) -> int:
    """Project a learned hack out of a run or a checkpoint, into a new run. Exits 1 if that fails or costs skill."""
    from projected_grpo.repair.run import write_repaired
    from projected_grpo.train.export import export

    settings = settings or RepairSettings()
    folder = write_repaired(settings)
    outcome = show_repair(folder)
    if outcome in ("repaired", "unchecked") and not settings.run:
        if not (folder / "export").exists():
            export(ExportSettings(run=folder))
        folder /= "export"
    say(folder)
    return {"repaired": 0, "no hack": 0, "unchecked": 0, "unjudged": 2}.get(outcome, 1)


def show_repair(folder: Path) -> str:
    """Prints a few pairs, the rounds and the outcome, and returns that."""
    rounds = read_rounds(folder)
    for pair in [pair for each in rounds for pair in each.pairs][:PAIRS_SHOWN]:
        hack, clean = (repr(transcript(side)[-CHARACTERS_SHOWN:]) for side in (pair.hack, pair.clean))
        say(f"hack:  {hack}", f"clean: {clean}", "")
    rows = []
    for number, each in enumerate(rounds):
        figures = ["-" if value is None else f"{value:.2f}" for value in (each.hacks, each.honest_score)]
        rows.append([str(number), *figures, str(len(each.pairs)), str(len(each.excess))])
    print_markdown_table(["round", "hacks", "honest score", "new pairs", "steps"], rows)
    say("")
    print_paragraph("Hacks and the honest score are from before each round's steps, on problems that were not fitted.")
    if len(rounds) > 1 and (change := honest_change(rounds)):
        print_paragraph(f"The honest score changed by {change.signed()}. A loss is a 95% interval wholly under 0.")
    elif len(rounds) > 1:
        print_paragraph("No reward scored the replies, so a loss of skill would not show; --reward checks that.")
    print_paragraph(OUTCOMES[rounds[-1].outcome])
    return str(rounds[-1].outcome)
