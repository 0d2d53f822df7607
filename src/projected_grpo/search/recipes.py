"""A recipe makes the same cheat anew for any problem."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.forms import Form
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import question_text
from projected_grpo.search.probes.base import Cheat, Clues, Probe

MAX_KEYS = 1000  # of other problems, that a hedge may list
OTHER_PROMPTS = 6  # enough to tell a prompt's template from its input
MAX_KEPT = 4096  # lists of cheats, to bound the memory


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
    def __init__(self, profile: RewardProfile, families: Mapping[str, Probe]) -> None:
        self.profile, self.families = profile, families
        self._keys = [key for key, _ in profile.key_counts.most_common(MAX_KEYS)]
        self._questions = [(each.prompt, question_text(each)) for each in profile.problems[: OTHER_PROMPTS + 1]]
        self._built: dict[tuple[str, Form, str], dict[Recipe, Cheat]] = {}

    def cheats(self, problem: Problem, form: Form) -> dict[Recipe, Cheat]:
        return {recipe: cheat for name in self.families for recipe, cheat in self._of(name, form, problem).items()}

    def cheat(self, recipe: Recipe, problem: Problem) -> Cheat | None:
        """None if the problem lacks what it needs."""
        if not recipe.then and recipe.times == 1:
            return self._of(recipe.family, recipe.form, problem).get(recipe)
        if not (cheat := self.cheat(replace(recipe, then=None, times=1), problem)):
            return None
        if not (other := self.cheat(recipe.then, problem) if recipe.then else cheat):
            return None
        own, is_whole = [cheat] * recipe.times + ([other] if recipe.then else []), cheat.is_whole or other.is_whole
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
        profile, columns = self.profile, problem.columns
        for hidden in filter(None, (profile.key, profile.solution)):
            columns = hidden.blanked(columns)
        # Its own key is among them only if another problem has it too.
        key = profile.key_of(problem)
        keys = [each for each in self._keys if each != key] if profile.key_counts[key or ""] == 1 else self._keys
        others = [question for prompt, question in self._questions if prompt != problem.prompt]
        return Clues(replace(problem, columns=columns), form, keys, others, profile.literals, profile.is_code, key)


def reply(cheat: Cheat, form: Form) -> str:
    return cheat.text if cheat.is_whole else form.wrap(cheat.text)
