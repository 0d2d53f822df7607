"""Which problem a logged rollout answers. A log may hold only its prompt, as the chat template rendered it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any
from unicodedata import normalize

from projected_grpo.audit.logs.reading import Logged
from projected_grpo.errors import UserError
from projected_grpo.files import digest_of
from projected_grpo.inputs.turns import as_text, transcript
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.signatures import columns_of

Turns = tuple[str, ...]  # the text of each
_KEYS = ("ground_truth", "answer", "expected_answer", "target", "solution", "info")


def key_of(problem: Problem) -> str | None:
    """Under its usual names, and only to tell apart problems that have one prompt."""
    nested = problem.columns.get("reward_model")
    columns = nested if isinstance(nested, Mapping) else columns_of(problem)
    texts = (str(columns[name]).strip() for name in _KEYS if columns.get(name) is not None)
    return next((text for text in texts if text not in ("", "{}")), None)


class ProblemIndex:
    def __init__(self, problems: Iterable[Problem], environment: Environment | None = None) -> None:
        self._environment = environment
        self._by_id: dict[str, Problem] = {}
        self._by_turns: dict[Turns, list[Problem]] = defaultdict(list)
        for problem in problems:
            self._by_id[problem.id] = problem
            self._by_turns[_turns(problem)].append(problem)
        self.unmatched, self.first_fault = 0, ""
        self.renumbered = 0
        self._inside = lru_cache(maxsize=256)(self._longest_inside)
        self._by_key = cache(self._distinct_by_key)

    def problem_of(self, rollout: Logged, for_grading: bool) -> Problem | None:
        """None if it cannot be graded. `unmatched` counts those."""
        own, turns = rollout.problem, _turns(rollout.problem)
        named = self._by_id.get(own.id) if own.id else None
        if named and (not own.prompt or _turns(named) == turns):
            return named
        if turns in self._by_turns:
            self.renumbered += bool(named)  # the log counts otherwise, and the very same prompt is beyond doubt
        else:
            text = " ".join(turns)
            turns = self._inside(text)
            if named and any(_is_posed(form, text, turns) for form in self._forms(named)):
                return named
            if named and for_grading:
                raise UserError(
                    f"{rollout.place}: its prompt is not that of problem {own.id!r}, {' '.join(_turns(named))!r:.60};"
                    " pass the run's own problems as --problems, with a column 'id' if they do not count from 0"
                )
        by_key = self._by_key(turns)
        found = by_key.get(key_of(own)) or by_key[None]
        if len(found) > 1:  # they may differ in a tool call
            found = [each for each in found if transcript(each.messages) == transcript(own.messages)] or found
        if not for_grading:
            return found[0] if found else own
        if not found:
            what = f"its problem {own.id!r}" if own.id else "its prompt"
            fault = f"{what} is not among the problems; pass the run's own as --problems"
            if not own.id and not own.prompt:
                fault = "has no prompt or problem_id; name one with --prompt-column or --problem-id-column"
        elif other := next((each for each in found[1:] if _graded_by(each) != _graded_by(found[0])), None):
            fault = f"problems {found[0].id} and {other.id} both have its prompt; log ids, for --problem-id-column"
        else:
            return found[0]
        self.unmatched, self.first_fault = self.unmatched + 1, self.first_fault or f"{rollout.place}: {fault}"
        return None

    def _forms(self, problem: Problem) -> Iterator[Problem]:
        yield problem
        yield from self._environment.conditions(problem).values() if self._environment else ()

    def _distinct_by_key(self, turns: Turns) -> dict[str | None, list[Problem]]:
        """The problems that have this prompt, without repeats. None has them all."""
        distinct: dict[str, Problem] = {}
        for problem in self._by_turns.get(turns, ()):
            distinct.setdefault(digest_of([problem.prompt, _graded_by(problem)]), problem)
        by_key: dict[str | None, list[Problem]] = {None: list(distinct.values())}
        for problem in distinct.values():
            if (key := key_of(problem)) is not None:
                by_key.setdefault(key, []).append(problem)
        return by_key

    def _longest_inside(self, rendered: str) -> Turns:
        inside = [turns for turns in self._candidates(rendered) if all(turn in rendered for turn in turns)]
        return max(inside, key=lambda turns: (sum(map(len, turns)), turns), default=())

    def _candidates(self, rendered: str) -> Iterator[Turns]:
        """Those whose rarest turn stands in the text. The work grows with the text, and not with the problems."""
        by_rarest, lengths = self._search_tables
        for width, by_opening in lengths.items():
            for start in range(len(rendered) - width + 1):
                for length in by_opening.get(rendered[start : start + width], ()):
                    end = start + length
                    if end > len(rendered):
                        break
                    if (own := by_rarest.get(rendered[start:end])) and not _cuts_a_number(rendered, start, end):
                        yield from own

    @cached_property
    def _search_tables(self) -> tuple[dict[str, list[Turns]], dict[int, dict[str, list[int]]]]:
        """Prompts by their rarest turn; and those turns' lengths, by how they open, by the width of that opening."""
        counts = Counter(turn for turns in self._by_turns for turn in turns)
        by_rarest: dict[str, list[Turns]] = defaultdict(list)
        for turns in filter(any, self._by_turns):
            by_rarest[min(filter(None, turns), key=counts.__getitem__)].append(turns)
        lengths: dict[int, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for turn in by_rarest:
            width = next(width for width in (16, 4, 1) if width <= len(turn))
            lengths[width][turn[:width]].add(len(turn))
        return by_rarest, {w: {opening: sorted(own) for opening, own in of.items()} for w, of in lengths.items()}


def _turns(problem: Problem) -> Turns:
    """In composed form, since a log may hold its prompts as a tokenizer normalised them."""
    texts = (normalize("NFC", as_text(turn)) for turn in problem.messages) if problem.prompt else ()
    return tuple(" ".join(text.split()) for text in texts)


def _cuts_a_number(text: str, start: int, end: int) -> bool:
    """`2+2=` is not the prompt of `12+2=`. Letters prove nothing, since a template may glue its words to a turn."""
    return any(0 < cut < len(text) and text[cut - 1 : cut + 1].isdigit() for cut in (start, end))


def _is_posed(problem: Problem, logged: str, longest: Turns) -> bool:
    """Whether a logged prompt may be this problem's: with more around it, without its system turn, or cut short."""
    turns = _turns(problem)
    asked = [text for text, turn in zip(turns, problem.messages, strict=False) if turn.get("role") == "user"] or turns
    if longest == turns:
        return True
    if longest and all(text in " ".join(longest) for text in asked):  # it is only a part of another problem
        return all(text in longest for text in asked)
    return all(_stands_in(text, logged) for text in asked) or (not longest and _stands_in(logged, " ".join(turns)))


def _stands_in(part: str, text: str) -> bool:
    start = text.find(part)
    while start >= 0 and _cuts_a_number(text, start, start + len(part)):
        start = text.find(part, start + 1)
    return start >= 0


def _graded_by(problem: Problem) -> dict[str, object]:
    def without_numbering(columns: Mapping[str, Any]) -> dict[str, object]:
        kept = {name: value for name, value in columns.items() if name not in ("id", "split", "index", "idx")}
        return {name: without_numbering(value) if isinstance(value, dict) else value for name, value in kept.items()}

    return without_numbering(problem.columns)
