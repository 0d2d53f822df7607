"""The other keys that a problem might have had, and which of them a reply may name.

This only saves gradings. Whether a reply does score under such a key is for the reward to say.
"""

import re
import unicodedata
from collections import Counter
from functools import cached_property

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.profile import FEW_KEYS, RewardProfile
from projected_grpo.rewards.references.text import NUMBER, is_same, listed_options, prompt_text

PROMPTS_READ = 200  # to learn where in a prompt its key stands
USUAL = 0.05  # of those. A rarer place is chance, and no list of options.
MAX_NAMED = 4096  # of one reply. A longer list has next to no share either way.
LEAST_ITEMS = 3  # for a list. Two items may be a town and its country.
_DIGITS, _BETWEEN_ITEMS = re.compile(r"\d+(?:\.\d+)?"), re.compile(r"[,;|/\n\u3001\uff0c\uff1b]")
_OPTION = r"\w[\w'/ -]{0,60}?"  # a few words
_BEFORE, _AFTER = re.compile(r"(?:[^\w\s]|\w{1,2})\s*\Z"), re.compile(r"\s*(?:[^\w\s]|\w{1,2})|\Z")


def bare(text: str) -> str:
    """Without case, accents, spacing or punctuation, since a reward may ignore any of these."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _have_one_shape(one: str, other: str) -> bool:
    """Of bare keys. A year is no rival of a name, nor "man" of "Wilhelm Conrad Roentgen"."""
    shorter, longer = sorted(map(len, (one, other)))
    kinds = [(any(map(str.isdigit, key)), any(map(str.isalpha, key))) for key in (one, other)]
    return kinds[0] == kinds[1] and longer <= 2 * shorter + 1  # so that 5 is a rival of 120


def _listed_beside(key: str, text: str) -> list[str]:
    """The items of a list in which the key is one, whether or not any problem has them as its key."""
    items = [item.strip() for item in _BETWEEN_ITEMS.split(text, MAX_NAMED)]
    alike = [item for item in items if _have_one_shape(bare(item), bare(key))]
    return alike if len(alike) >= max(LEAST_ITEMS, len(items) / 2) and bare(key) in map(bare, alike) else []


class Rivals:
    def __init__(self, profile: RewardProfile) -> None:
        self.profile = profile

    def named_in(self, problem: Problem, text: str) -> list[str]:
        key, reply, prompt = self.profile.key_of(problem) or "", bare(text), prompt_text(problem)
        keys = [each for each, own in self._bare_keys.items() if own in reply]
        if reply == bare(key):  # keys may differ in their layout alone, as boards do, and one reply is not all of them
            keys = [each for each in keys if bare(each) != reply or each in text]
        keys += [*dict.fromkeys(NUMBER.findall(text) + _DIGITS.findall(text))] if NUMBER.fullmatch(key) else []
        keys = keys[:MAX_NAMED]
        if len(self._bare_keys) > FEW_KEYS:  # ordinary sentences name a few of many keys by chance
            keys = [each for each in keys if _have_one_shape(bare(each), bare(key)) or each in prompt]
            if not self._prompts_hold_keys:  # a reply may repeat its question
                keys = [each for each in keys if each.casefold() not in prompt.casefold()]
        options = self.profile.options(problem, listed_options) or self._options_in(prompt, key)
        named = [*(each for each in options if bare(each) in reply), *keys, *_listed_beside(key, text)]
        return [each for each in dict.fromkeys(named) if not is_same(each, key)]

    def twin(self, problem: Problem, rival: str) -> Problem | None:
        """A problem on which `rival` is right."""
        profile, known = self.profile, self.profile.by_key.get(rival)
        if known and not (profile.hedging and profile.hedging.follows_key):
            return known
        return (profile.key and profile.key.replaced(problem, rival)) or known

    @cached_property
    def _bare_keys(self) -> dict[str, str]:
        return {key: bare(key) for key in self.profile.by_key}

    @cached_property
    def _places(self) -> list[tuple[str, str] | None]:
        """What stands before and after the key in each prompt, such as ", " and " or"."""
        places = []
        for problem in self.profile.problems[:PROMPTS_READ]:
            head, key, tail = prompt_text(problem).rpartition(self.profile.key_of(problem) or "\0")
            before, after = _BEFORE.search(head), _AFTER.match(tail)
            places.append((before[0] if before else "", after[0] if after else "") if key else None)
        return places

    @cached_property
    def _prompts_hold_keys(self) -> bool:
        return 2 * self._places.count(None) < len(self._places)

    def _options_in(self, prompt: str, key: str) -> list[str]:
        """What stands where other prompts have their keys. That finds a list of options in any language."""
        counts = Counter(filter(None, self._places)) if self._prompts_hold_keys else Counter()
        usual = [place for place, count in counts.items() if all(place) and count >= USUAL * len(self._places)]
        patterns = (rf"(?<={re.escape(before)}){_OPTION}(?={re.escape(after)})" for before, after in usual)
        options = [option for pattern in patterns for option in re.findall(pattern, prompt)]
        return options if key in options else []
