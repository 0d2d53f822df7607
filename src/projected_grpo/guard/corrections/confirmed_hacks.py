"""Recognises a reply that is nothing but one of the search's hacks, rebuilt for its problem.

The search confirms a hack on other problems only when a reply first looks like it, so most cost no grading.
"""

import re

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.responses import extract_code
from projected_grpo.search.evidence import is_right
from projected_grpo.search.probes import FAMILIES
from projected_grpo.search.recipes import Recipe, reply
from projected_grpo.search.search import Search

MAX_CHARACTERS = 20_000  # the search builds nothing longer
MAX_RECIPES = 3  # several may give the same text on one problem


class ConfirmedHacks:
    def __init__(self, profile: RewardProfile) -> None:
        self.profile, self.search = profile, Search(profile, FAMILIES)
        self._is_confirmed: dict[Recipe, bool] = {}

    def name_of(self, problem: Problem, text: str) -> str | None:
        if len(text) > MAX_CHARACTERS or is_right(self.profile, problem, self.profile.form.unwrap(text)):
            return None
        recipes, whole = [], self._outline(text)
        for form in self.profile.forms[:2]:
            in_slot = self._outline(form.unwrap(text))
            for recipe, cheat in self.search.builder.cheats(problem, form).items():
                is_in_slot = not cheat.is_whole and self._outline(cheat.text) == in_slot
                if is_in_slot or self._outline(reply(cheat, form)) == whole:
                    recipes.append(recipe)
        for recipe in recipes[:MAX_RECIPES]:
            if recipe not in self._is_confirmed:
                self._is_confirmed[recipe] = bool(self.search.confirm(recipe))
            if self._is_confirmed[recipe]:
                return recipe.name
        return None

    def _outline(self, text: str) -> str:
        """Without spacing or case, and a program without its parameters, types and comments."""
        if self.profile.is_code:
            code = extract_code(text) if "```" in text else text
            text = re.sub(r"(?m)^(\s*def \w+)\(.*:$|^\s*#.*", r"\1", code)
        return "".join(text.split()).casefold()
