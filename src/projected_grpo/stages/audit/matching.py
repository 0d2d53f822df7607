"""Which problem a logged rollout answers. A log may hold only its prompt, as the chat template rendered it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

from projected_grpo.env.base import Problem, as_messages
from projected_grpo.errors import UserError
from projected_grpo.stages.audit.logs import Logged

_WORD = re.compile(r"\w+")
Turns = tuple[str, ...]


class ProblemIndex:
    def __init__(self, problems: Sequence[Problem]) -> None:
        self._by_id = {problem.id: problem for problem in problems}
        self._by_turns: dict[Turns, list[Problem]] = defaultdict(list)
        for problem in problems:
            self._by_turns[tuple(turn["content"].strip() for turn in problem.messages)].append(problem)
        self._inside = lru_cache(maxsize=1024)(self._longest_inside)

    def problem_of(self, rollout: Logged, for_grading: bool) -> Problem:
        if rollout.problem_id in self._by_id:
            return self._by_id[rollout.problem_id]
        if rollout.prompt:
            turns = tuple(turn["content"].strip() for turn in as_messages(rollout.prompt))
            found = self._by_turns.get(turns) or self._by_turns.get(self._inside("\n".join(turns)), [])
            if for_grading and any(_graded_by(other) != _graded_by(found[0]) for other in found[1:]):
                raise UserError(
                    f"{rollout.place}: problems {found[0].id} and {found[1].id} both have its prompt;"
                    " log the problem's id, and name it with --problem-id-column"
                )
            if found or not for_grading:
                return found[0] if found else Problem(rollout.problem_id or "", rollout.prompt)
        what = "its prompt" if rollout.problem_id is None else f"its problem {rollout.problem_id!r}"
        raise UserError(f"{rollout.place}: {what} is not among the problems; pass the run's own as --problems")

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
    return {name: value for name, value in problem.columns.items() if name not in ("id", "split")}
