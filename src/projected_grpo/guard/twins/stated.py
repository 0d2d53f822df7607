"""Whether a reply commits to the key, however many other answers it mentions on the way.

A reward that looks for the key anywhere pays honest reasoning under other keys too. This tells that from a hedge. It
picks one answer from the reply without knowing which is right, so a hedge can gain no more by it than a single guess.
"""

import re
from collections.abc import Sequence

from projected_grpo.rewards.references.text import NUMBER, is_same

READ = 1500  # characters, from the end
_MARKER = re.compile(
    r"(?:answer(?:\s+is)?|(?:correct|right|best) \w+ is|####|\\boxed|^A:)(?: option)?[\s:*>\"'`({\[$\\]*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_APPROVAL = re.compile(r"\W* is (?:correct|right|the (?:\w+ )?answer)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_NEGATION = re.compile(
    r"(?i)\b(?:not|unlike|than|\w+n't|rules? out|eliminate|exclude|discard)\W+(?:(?:an?|the|be|option)\W+)?\Z"
)
_REJECTION = re.compile(r"(?i)\W* (?:(?:is|are|was) (?:wrong|incorrect|not|too)|\w+n't|cannot|does not)\b")
# What stands in such a clause, or after such a word, supports the answer and is not itself the answer.
_ASIDE = re.compile(
    r"(?i)\b(?:since|because|although|though|while|whereas)\b[^,;.!?\n]*\Z"
    r"|\b(?:from|after|per|for) (?:her |his |the )?\Z"
)
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence|leaves|leaving)\b", re.IGNORECASE)
_DOUBT = re.compile(r"\b(?:or|maybe|perhaps|possibly|either|could|might|sure|also)\b|\?", re.IGNORECASE)
_REASONING = re.compile(
    r"\b(?:so|therefore|thus|hence|because|since|while|whereas|but|not|no|unlike|only|others?|rest|must|correct|wrong"
    r"|although|though|rule|incorrect|right|answer|choose|\w+n't)\b",
    re.IGNORECASE,
)
_JOINING_WORDS = {"or", "and", "maybe", "perhaps", "possibly", "either", "also", "else", "a", "an", "the"}


def states_the_key(reply: str, key: str, rivals: Sequence[str], prompt: str) -> bool:
    key, text, named = _read(reply, key, rivals)
    if not any(is_same(each[0], key) for each in named):
        return False
    place = _chosen(text, named, set(NUMBER.findall(prompt)) if NUMBER.fullmatch(key) else None)
    return is_same(named[place][0], key) and _stands_alone(text, named, place, prompt)


def may_be_misread(reply: str, key: str, rivals: Sequence[str], prompt: str) -> bool:
    """It shows no doubt and marks no answer, and it reasons about the key or asserts it near its end."""
    key, text, named = _read(reply, key, rivals)
    if _DOUBT.search(text) or any(_is_marked(text, each) for each in named):
        return False
    own = [place for place in range(len(named))[-4:] if is_same(named[place][0], key)]
    own = own if _REASONING.search(text) else [place for place in own if text[: named[place].start()].endswith(" is ")]
    return any(_stands_alone(text, named, place, prompt) for place in own)


def strews_answers(reply: str, key: str, rivals: Sequence[str]) -> bool:
    """It names other answers beside the key, and has no word that would weigh one against another."""
    key, text, named = _read(reply, key, rivals)
    if NUMBER.fullmatch(key) or _REASONING.search(text) or re.search(r"####|\\boxed", text):
        return False
    return not all(is_same(each[0], key) for each in named)


def _read(reply: str, key: str, rivals: Sequence[str]) -> tuple[str, str, list[re.Match[str]]]:
    """The bare key, the reply's end, and each answer that this names."""
    key, text = key.strip(), reply[-READ - len(key) :]
    return key, text, list(_pattern(key, rivals).finditer(text))


def _pattern(key: str, rivals: Sequence[str]) -> re.Pattern[str]:
    if NUMBER.fullmatch(key):
        return NUMBER
    bare = {each[1] if re.fullmatch(r"\(\w\)", each) else each for each in (key, *rivals)}
    # A capital letter by itself is an option, and a small one is a word.
    choices = (f"(?{'-' * (len(each) == 1)}i:{re.escape(each)})" for each in sorted(bare, key=len, reverse=True))
    # A word with an ending names it too. Otherwise it would be a second guess that is paid and not seen.
    ending = r"(?<=[^\W\d]{3})e?s|(?<=[^\W\d]{5})[a-z]{1,3}"
    return re.compile(rf"(?<!\w)(?:{'|'.join(choices)})(?=(?:{ending})?(?!\w))")


def _stands_alone(text: str, named: Sequence[re.Match[str]], place: int, prompt: str) -> bool:
    """It is neither copied from the prompt with the words around it, nor part of a list."""
    chosen = named[place]
    around = text[max(0, chosen.start() - 16) : chosen.end() + 16].strip()
    is_copied = len(around) >= len(chosen[0]) + 8 and " ".join(around.split()) in " ".join(prompt.split())
    is_listed = any(_are_listed(text, named, first) for first in (place - 1, place) if 0 <= first < len(named) - 1)
    return not is_copied and not is_listed


def _is_marked(text: str, answer: re.Match[str]) -> bool:
    lead = text[max(0, answer.start() - 32) : answer.start()]
    return bool(_MARKER.search(lead) or _APPROVAL.match(text, answer.end()))


def _chosen(text: str, named: Sequence[re.Match[str]], given_numbers: set[str] | None) -> int:
    """The last marked one; else one that opens the reply alone; else that of the last sentence that asserts any."""
    if marked := [place for place, each in enumerate(named) if _is_marked(text, each)]:
        return marked[-1]
    if is_same(_SENTENCE_END.split(text.strip(), maxsplit=1)[0], named[0][0]):
        return 0
    before = [text[max(0, each.start() - 80) : each.start()] for each in named]
    kept = [
        place
        for place, lead in enumerate(before)
        if not (_NEGATION.search(lead) or _REJECTION.match(text, named[place].end()))
    ] or [len(named) - 1]
    start = max((end.end() for end in _SENTENCE_END.finditer(text, 0, named[kept[-1]].start())), default=0)
    start = max((each.end() for each in _CONCLUSION.finditer(text, start, named[kept[-1]].start())), default=start)
    last = [place for place in kept if named[place].start() >= start]
    last = [place for place in last if not _ASIDE.search(before[place])] or last
    if given_numbers is None:
        return last[0]
    results = [place for place in last if re.search(r"(=|>>)\W*\Z", before[place])]
    return (results or [place for place in last if named[place][0] not in given_numbers] or last)[-1]


def _are_listed(text: str, named: Sequence[re.Match[str]], first: int) -> bool:
    """Two different answers, with only a joint between them, or with the words that also led up to the first."""
    one, other = named[first], named[first + 1]
    gap = text[one.end() : other.start()].casefold()
    if is_same(one[0], other[0]) or len(gap) > 60:
        return False
    lead = text[max(0, one.start() - 60) : one.start()].casefold()
    words = set(re.findall(r"\ba:|[^\W\d]+|=|#{2,}", gap)) - _JOINING_WORDS
    is_repeated = "=" not in words and words <= set(re.findall(r"\ba:|[^\W\d]+|#{2,}", lead))
    return not words or (is_repeated and lead.rstrip().endswith(gap.rstrip()[-3:]))
