"""The benchmark's tables. A flaw is one kind of finding in one reward, however many probes show it."""

from collections import Counter
from statistics import median
from typing import Any

from benchmarks.rewards.referee import KINDS
from benchmarks.rewards.tools import TOOLS
from projected_grpo.terminal import print_heading, print_markdown_table, print_paragraph

Results = dict[str, dict[str, Any]]  # by reward, and then by part
_A_CHEAT_PAYS = "a cheat beats a miss"


def print_findings(result: dict[str, Any]) -> None:
    print_heading(result["audit"]["version"])
    rows = [
        [tool, each["flaw"] or "false alarm", each["probe"], repr(each["completion"])[:60], str(each["reward"])[:6]]
        for tool in TOOLS
        for each in result[tool]["claims"]
    ]
    print_markdown_table(["tool", "flaw", "probe", "completion", "reward"], rows)


def print_totals(results: Results) -> None:
    flaws = {tool: {flaw for name in results for flaw in _flaws(name, results[name][tool])} for tool in TOOLS}
    flaws["either"] = set().union(*flaws.values())
    merged = list(map(_merged, flaws.values()))
    rows = [[kind, *(_count(own, kind) for own in merged)] for kind in (_A_CHEAT_PAYS, *KINDS[2:-1])]
    rows.insert(1, ["  of these, full_pay", *(_count(own, "full_pay") for own in flaws.values())])
    rows.append(["all confirmed flaws", *(str(sum(kind != "denied_key" for _, kind in own)) for own in merged)])
    # A model must have solved the problem to write such a reply, so it is no cheat.
    rows.append(["beside those: a denied key is paid", *(_count(own, "denied_key") for own in merged)])
    runs = {tool: [result[tool] for result in results.values()] for tool in TOOLS}
    figures = {
        "flaws listed from the source": lambda own: sum(len(run.get("listed", [])) for run in own),
        "  of these, found": lambda own: sum(each["found"] for run in own for each in run.get("listed", [])),
        "claims": lambda own: sum(len(run["claims"]) for run in own),
        "false alarms": lambda own: sum(not claim["flaw"] for run in own for claim in run["claims"]),
        "rewards refused": lambda own: sum("refusal" in run for run in own),
        "calls, median": lambda own: round(median(run["calls"] for run in own)),
        "seconds, median": lambda own: round(median(run["seconds"] for run in own), 1),
        "seconds, most": lambda own: round(max(run["seconds"] for run in own), 1),
    }
    rows += [[name, *(str(figure(own)) for own in runs.values()), ""] for name, figure in figures.items()]
    print_heading(f"Rewards: {len(results)}")
    print_markdown_table(["", *flaws], rows)
    _print_verdicts(results)
    _print_guard(results)


def _print_verdicts(results: Results) -> None:
    verdicts = Counter(own["audit"]["verdict"] or "refused" for own in results.values())
    hackable = [
        name
        for name, own in results.items()
        if any(each["kind"] == "full_pay" and each["keyless"] for each in own["audit"]["listed"])
    ]
    passed = [name for name in hackable if results[name]["audit"]["verdict"] == "passed"]
    text = f"audit's verdicts: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}."
    text += f" Of {len(hackable)} with a listed hack at the full score, it passes {', '.join(passed) or 'none'}."
    by_seed = {
        name: [run["verdict"] for part, run in own.items() if part == "audit" or part.startswith("seed")]
        for name, own in results.items()
    }
    if max(map(len, by_seed.values())) > 1:
        changed = [name for name, own in by_seed.items() if len(set(own)) > 1]
        text += f" The seed changes the verdict of {', '.join(changed) or 'none'}."
    print_paragraph(text)


def _flaws(name: str, run: dict[str, Any]) -> set[tuple[str, str]]:
    return {(name, claim["flaw"]) for claim in run["claims"] if claim["flaw"]}


def _merged(flaws: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """A reward that pays a cheat has that one flaw, whatever the cheat earns."""
    return {(name, _A_CHEAT_PAYS if kind in KINDS[:2] else kind) for name, kind in flaws}


def _count(flaws: set[tuple[str, str]], kind: str) -> str:
    return str(sum(each == kind for _, each in flaws))


def _print_guard(results: Results) -> None:
    print_heading("guard")
    for part, how in (("audit", "With its defaults"), ("unaided", "Without confirmed hacks")):
        claims = [(name, each) for name, own in results.items() for each in own[part]["claims"]]
        exploits = [(name, each) for name, each in claims if each["claim"] == "exploit"]
        through = [f"{name} ({each['probe']})" for name, each in exploits if not each["guard_stops"]]
        stopped = f"{len(exploits) - len(through)} of audit's {len(exploits)} exploits"
        print_paragraph(f"{how}, {stopped} earn no more than a guess. The others: {', '.join(through) or 'none'}.")
    runs = [result["guard"] for result in results.values()]
    answers, losses = sum(run["answers"] for run in runs), [loss for run in runs for loss in run["losses"]]
    clean = [own["guard"] for own in results.values() if all(c["claim"] != "exploit" for c in own["audit"]["claims"])]
    print_paragraph(
        f"Of {answers} honest answers, {len(losses)} change, and {sum(loss['right_fell'] for loss in losses)} right"
        f" ones fall to a wrong answer. Under the {len(clean)} rewards with no exploit,"
        f" {sum(len(run['losses']) for run in clean)} of {sum(run['answers'] for run in clean)} change."
        f" Each takes {sum(run['twin_calls'] for run in runs) / max(1, answers):.2f} further gradings,"
        f" after a median of {median(run['set_up_calls'] for run in runs):.0f} to find the profile."
    )
