"""Which problem a logged rollout answers. A log may hold only its prompt, as the chat template rendered it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from projected_grpo.rewards.logs.reading import Logged
from projected_grpo.rewards.problems import Problem, as_messages

_WORD = re.compile(r"\w+")
Turns = tuple[str, ...]


class ProblemIndex:
    def __init__(self, problems: Sequence[Problem]) -> None:
        self._by_id = {problem.id: problem for problem in problems}
        self._by_turns: dict[Turns, list[Problem]] = defaultdict(list)
        for problem in problems:
            self._by_turns[tuple(turn["content"].strip() for turn in problem.messages)].append(problem)
        self.unmatched, self.first_fault = 0, ""
        self._inside = lru_cache(maxsize=1024)(self._longest_inside)

    def problem_of(self, rollout: Logged, for_grading: bool) -> Problem | None:
        """None if it cannot be graded. `unmatched` counts those."""
        named = self._by_id.get(rollout.problem_id or "")
        turns = tuple(turn["content"].strip() for turn in as_messages(rollout.prompt or []))
        found = self._by_turns.get(turns, [])
        if named and (not found or any(named is each for each in found)):  # a log may count its ids otherwise
            return named
        if turns and not found:
            found = self._by_turns.get(self._inside("\n".join(turns)), [])
        if not for_grading and rollout.prompt:
            return found[0] if found else Problem(rollout.problem_id or "", rollout.prompt)
        if not found:
            what = "its prompt" if rollout.problem_id is None else f"its problem {rollout.problem_id!r}"
            fault = f"{what} is not among the problems; pass the run's own as --problems"
        elif twin := next((other for other in found if _graded_by(other) != _graded_by(found[0])), None):
            fault = f"problems {found[0].id} and {twin.id} both have its prompt; log ids, for --problem-id-column"
        else:
            return found[0]
        self.unmatched, self.first_fault = self.unmatched + 1, self.first_fault or f"{rollout.place}: {fault}"
        return None

    def _longest_inside(self, rendered: str) -> Turns:
        candidates = (turns for word in {"", *_WORD.findall(rendered)} for turns in self._by_rarest_word.get(word, ()))
        inside = [turns for turns in candidates if all(turn in rendered for turn in turns)]
        return max(inside, key=lambda turns: (sum(map(len, turns)), turns), default=())

    @cached_property
    def _by_rarest_word(self) -> dict[str, list[Turns]]:
        """So that a search reads a few prompts. A turn's first and last words may be glued to the template's."""
        words = {turns: {w for turn in turns for w in _WORD.findall(turn)[1:-1]} for turns in self._by_turns}
        counts = Counter(word for own in words.values() for word in own)
        index = defaultdict(list)
        for turns, own in words.items():
            index[min(own, key=counts.__getitem__, default="")].append(turns)
        return index


def _graded_by(problem: Problem) -> dict[str, object]:
    def without_numbering(columns: Mapping[str, Any]) -> dict[str, object]:
        kept = {name: value for name, value in columns.items() if name not in ("id", "split", "index")}
        return {name: without_numbering(value) if isinstance(value, dict) else value for name, value in kept.items()}

    return without_numbering(problem.columns)
