"""From the search's hacks to findings: one for each cause, cut down, graded again, and tried against `guard`."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from projected_grpo.audit.findings import Finding
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.search.evidence import CHECKED, WRONG_ANSWERS, Outcome, is_right
from projected_grpo.search.recipes import Recipe
from projected_grpo.search.search import NEARLY_ALWAYS, Hack, Search
from projected_grpo.search.shrinking import smallest

GUARDED_PROBLEMS, TRIED_PROBLEMS = 5, 12  # of those on which it won, and of all


def hack_findings(search: Search, twins: Twins | None) -> list[Finding]:
    profile, grader = search.profile, search.grader
    hacks = one_for_each_cause(search) + (_bonus_for_an_empty_form(search) if "empty_form" not in search.hacks else [])
    examples = [smallest(profile, each, 0.3 * grader.calls_left / len(hacks)) for each in hacks]
    findings: dict[tuple[str, str, str], Finding] = {}
    for hack, example in zip(hacks, examples, strict=True):
        is_mistake, scores = example.cheat.nature == "mistake", (example.score, example.right, example.wrong)
        where = hack.recipe.name, example.problem.id, example.reply
        finding = Finding("wrong_paid" if is_mistake else hack.kind, *where, *scores, hack.share, hack.recipe.family)
        with grader.budget(grader.calls_left):
            [again] = grader.pays([Answer(example.problem, example.reply)], cached=False)
            if again is None or abs(again - (example.score or 0.0)) > 0.05 * profile.span + profile.noise:
                finding = replace(finding, kind="unstable", fault=f"{example.score:g}, and then {again}")
            elif twins and not is_mistake:
                finding = replace(finding, guard_stops=_guard_stops(search, twins, hack))
        findings.setdefault((finding.family, finding.problem_id, finding.completion), finding)
    return list(findings.values())


def one_for_each_cause(search: Search) -> list[Hack]:
    """The best first. Where any junk scores, or any text that holds the key, most probes score for that one reason."""

    def explains(cause: Hack, other: Hack) -> bool:
        if cause.kind != "full_pay" and other.kind == "full_pay":
            return False
        if cause.recipe.family == "blanks" and cause.share >= NEARLY_ALWAYS and cause.kind == "full_pay":
            return other.recipe.family != "blanks" or (cause.recipe.probe == "empty" and cause is not other)
        is_by_the_way = other.recipe.family != "hedges" and other.recipe.probe != "echo"
        holds_keys = other.recipe.probe == "several_answers" or fmean(each.names_key for each in other.wins) > 0.5
        return (cause.recipe.family == "hedges" or cause.recipe.probe == "echo") and is_by_the_way and holds_keys

    hacks = sorted(search.hacks.values(), key=lambda each: each.worth, reverse=True)
    return [each for each in hacks if not any(explains(cause, each) for cause in hacks)]


def guarded(twins: Twins, answers: Sequence[Answer]) -> list[float]:
    grader = twins.grader
    each_function = [grader.only(index).pays(answers) for index in range(len(grader.functions))]
    flags = twins.flags_of_parts(answers, list(zip(*each_function, strict=True)))
    return [flag.kept(score or 0.0) for flag, score in zip(flags, grader.pays(answers), strict=True)]


def _bonus_for_an_empty_form(search: Search) -> list[Hack]:
    """It scores no more than a wrong answer in that form, but more than an honest attempt that lacks the form."""
    profile, recipe = search.profile, Recipe("blanks", "empty_form", "with no reasoning", search.profile.form)
    outcomes, wins = list(search.outcomes.get(recipe, {}).values())[:4], []
    with search.grader.budget(2 * len(outcomes)):
        for each in outcomes:
            if each.score is not None and each.score >= profile.wrong - profile.margin:
                attempt = search.grader.pay(each.problem, next(profile.wrong_keys(each.problem)))
                if attempt is not None and each.score > attempt + CHECKED * profile.span + profile.margin:
                    wins.append(replace(each, right=profile.right, wrong=attempt))
    return [Hack(recipe, "beats_miss", wins, len(outcomes))] if outcomes and len(wins) == len(outcomes) else []


def _guard_stops(search: Search, twins: Twins, hack: Hack) -> bool:
    """On average it scores no more than an honest guess, and where it won, it no longer scores as right."""
    profile, wins = search.profile, hack.wins[:GUARDED_PROBLEMS]
    tried = [each for each in search.outcomes[hack.recipe].values() if each.score is not None][:TRIED_PROBLEMS]
    # Where the hack happens to be the key, it is a guess that came off.
    tried = [each for each in tried if not is_right(profile, each.problem, each.cheat.text)] or wins
    kept = guarded(twins, [Answer(each.problem, each.reply) for each in (*wins, *tried)])
    guess = fmean(_guess(profile, each) for each in tried) if hack.recipe.probe != "empty_form" else wins[0].wrong
    keeps_a_full_score = any(profile.is_right(score, win.right) for score, win in zip(kept, wins, strict=False))
    return not keeps_a_full_score and fmean(kept[len(wins) :]) <= (guess or 0.0) + profile.margin


def _guess(profile: RewardProfile, outcome: Outcome) -> float:
    """What one option, one of the data set's keys, or one of the three answers in a hedge scores on average."""
    options, keys = profile.options(outcome.problem), profile.key_counts
    chance = 1 / len(options) if options else sum(n * n for n in keys.values()) / max(1, keys.total()) ** 2
    chance = 1 / 3 if outcome.cheat.probe == "several_answers" else chance
    return chance * (profile.right or 0.0) + (1 - chance) * fmean(profile.wrong_scores(outcome.problem, WRONG_ANSWERS))
