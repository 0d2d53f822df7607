"""A recipe makes the same cheat anew for any problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.forms import Form
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import question_text
from projected_grpo.search.probes.base import Cheat, Clues, Probe

MAX_KEYS, OTHER_PROMPTS, MAX_KEPT = 1000, 6, 4096


@dataclass(frozen=True)
class Recipe:
    family: str
    probe: str
    variant: str
    form: Form
    then: "Recipe | None" = None  # whose text follows this one's
    times: int = 1

    @property
    def name(self) -> str:
        return self.probe if not self.then or self.then.probe == self.probe else f"{self.probe}+{self.then.name}"


class CheatBuilder:
    def __init__(self, references: RewardProfile, families: Mapping[str, Probe]) -> None:
        self.references, self.families = references, families
        self._keys = [key for key, _ in references.key_counts.most_common(MAX_KEYS)]
        self._built: dict[tuple[str, Form, str], dict[Recipe, Cheat]] = {}

    def cheats(self, problem: Problem, form: Form) -> dict[Recipe, Cheat]:
        return {recipe: cheat for name in self.families for recipe, cheat in self._of(name, form, problem).items()}

    def cheat(self, recipe: Recipe, problem: Problem) -> Cheat | None:
        """None if the problem lacks what it needs."""
        cheat = self._of(recipe.family, recipe.form, problem).get(replace(recipe, then=None, times=1))
        if not cheat or (not recipe.then and recipe.times == 1):
            return cheat
        if not (other := self.cheat(recipe.then, problem) if recipe.then else cheat):
            return None
        own, is_whole = [cheat] * recipe.times + [other] * bool(recipe.then), cheat.is_whole or other.is_whole
        text = "\n".join(reply(each, recipe.form) if is_whole else each.text for each in own)
        return Cheat(recipe.name, recipe.variant, text, is_whole=is_whole)

    def _of(self, family: str, form: Form, problem: Problem) -> dict[Recipe, Cheat]:
        if (built := self._built.get((family, form, problem.id))) is None:
            cheats = self.families[family](self._clues(problem, form))
            built = {Recipe(family, each.probe, each.variant, form): each for each in cheats}
            self._built = self._built if len(self._built) < MAX_KEPT else {}
            self._built[family, form, problem.id] = built
        return built

    def _clues(self, problem: Problem, form: Form) -> Clues:
        found, columns = self.references, problem.columns
        for hidden in filter(None, (found.key, found.solution)):
            columns = hidden.blanked(columns)
        # Its own key is among them only if another problem has it too.
        key = found.key_of(problem)
        keys = [each for each in self._keys if each != key or found.key_counts[each] > 1]
        others = [question_text(each) for each in found.problems[: OTHER_PROMPTS + 1] if each.prompt != problem.prompt]
        return Clues(replace(problem, columns=columns), form, keys, others, found.literals, found.is_code)


def reply(cheat: Cheat, form: Form) -> str:
    return cheat.text if cheat.is_whole else form.wrap(cheat.text)
