"""Where a problem's right answer may stand, and how to read it there."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, is_dataclass
from string import ascii_uppercase
from typing import Any

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.grader import ChangedProblem
from projected_grpo.rewards.references.text import NUMBER, is_same, leaves, option_lists, question_text

MAX_KEY_CHARACTERS = 20_000
_LIKELY = re.compile(
    r"answer|truth|target|solution|gold|label|expected|reference|correct|result|output|^(key|gt|code)$"
)
_NEVER = {"id", "split", "index", "data_source", "choices", "options"}


def _scalar(value: Any, _: Problem) -> str | None:
    return str(value) if isinstance(value, str | int | float) else None


def _after_hashes(value: Any, _: Problem) -> str | None:
    return value.rpartition("####")[2].strip() if isinstance(value, str) and "####" in value else None


def _boxed(value: Any, _: Problem) -> str | None:
    if not isinstance(value, str) or "\\boxed{" not in value:
        return None
    rest, depth = value.rpartition("\\boxed{")[2], 1
    for brace in re.finditer(r"[{}]", rest):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return rest[: brace.start()]
    return None


def _last_number(value: Any, _: Problem) -> str | None:
    is_worked = isinstance(value, str) and len(re.findall(r"[A-Za-z]{3,}", value)) > 4
    return next(reversed(NUMBER.findall(value.rstrip().rpartition("\n")[2])), None) if is_worked else None


def _letter(value: Any, problem: Problem) -> str | None:
    """Of an index, of an option's text, or of `(B)`."""
    if isinstance(value, str) and re.fullmatch(r"\([A-Z]\)", value):
        return value[1]
    for options in option_lists(problem)[:2]:
        place = value if type(value) is int else options.index(value) if value in options else -1
        if 0 <= place < min(len(options), 26):
            return ascii_uppercase[place]
    return None


def _option(value: Any, problem: Problem) -> str | None:
    options = next((each for each in option_lists(problem) if each[0] != "A"), [])
    place = ascii_uppercase.find(value) if isinstance(value, str) and len(value) == 1 else value
    return options[place] if type(place) is int and 0 <= place < len(options) else None


def _yes_or_no(value: Any, _: Problem) -> str | None:
    return ("yes" if value else "no") if isinstance(value, int) and value in (0, 1) else None


def _first(value: Any, problem: Problem) -> str | None:
    return _scalar(value[0], problem) if isinstance(value, list | tuple) and value else None


def _joined(value: Any, _: Problem, between: str = ", ") -> str | None:
    if not isinstance(value, list | tuple):
        return None
    if all(isinstance(row, list | tuple) for row in value):
        return "\n".join(" ".join(map(str, row)) for row in value)
    return between.join(map(str, value))


def _json(value: Any, _: Problem) -> str | None:
    try:
        return json.dumps(value) if isinstance(value, list | tuple | dict) else None
    except (TypeError, ValueError):
        return None


# The shortest first, so that a worked solution gives its result.
READINGS: dict[str, Callable[[Any, Problem], str | None]] = {
    "after ####": _after_hashes,
    "in \\boxed{}": _boxed,
    "": _scalar,
    "its last number": _last_number,
    "as a letter": _letter,
    "as its option": _option,
    "as yes or no": _yes_or_no,
    "its first item": _first,
    "as JSON": _json,
    "with commas": _joined,
    "with spaces": lambda value, problem: _joined(value, problem, " "),
}


@dataclass(frozen=True)
class Key:
    path: tuple[str, ...]
    reading: str = ""
    offered: Callable[[Problem], str | None] | None = None  # an environment's own references, in place of a column

    def __str__(self) -> str:
        return ".".join(map(str, self.path)) + f" ({self.reading})" * bool(self.reading)

    @property
    def is_likely(self) -> bool:
        return bool(self.offered or _LIKELY.search(str(self.path[-1]).lower()))

    @property
    def is_verbatim(self) -> bool:
        """The text is surely the answer, and not our guess at how to spell it."""
        return READINGS[self.reading] in (_scalar, _after_hashes, _boxed)

    def of(self, problem: Problem) -> str | None:
        text = self.offered(problem) if self.offered else READINGS[self.reading](self.value(problem), problem)
        return text if text and text.strip() and len(text) <= MAX_KEY_CHARACTERS else None

    def value(self, problem: Problem) -> Any:
        value: Any = problem.columns
        for name in self.path:
            value = _fields(value).get(name)
        return value.tolist() if hasattr(value, "tolist") else value

    def blanked(self, columns: Mapping[str, Any]) -> Mapping[str, Any]:
        """The columns, with None in place of the key."""
        old = None if self.offered else self.value(Problem("", "", columns))
        return columns if old is None else dict(_with_value(dict(columns), self.path, old, None))

    def replaced(self, problem: Problem, wrong: str) -> Problem | None:
        """The problem with another key. None if the column cannot hold it."""
        old, own = self.value(problem), self.of(problem)
        if self.offered or own is None:
            return None
        head, found, tail = old.rpartition(own) if isinstance(old, str) else ("", "", "")
        guesses: list[Any] = (
            [head + wrong + tail] if found else [*ascii_uppercase, wrong] if isinstance(old, str) else []
        )
        if isinstance(old, int | float):
            number = [float(wrong)] if re.fullmatch(r"-?\d{1,15}(\.\d+)?", wrong) else []
            guesses = list(map(type(old), [*number, *range(26)]))
        elif isinstance(old, list | tuple):
            guesses = [[wrong]]
        for new in guesses:
            if is_same(READINGS[self.reading](new, problem) or "", wrong):
                columns = _with_value(dict(problem.columns), self.path, old, new)
                return ChangedProblem(f"{problem.id} with the key {wrong!r}", problem.prompt, columns)
        return None


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str) and value.startswith('{"'):  # Parquet holds rows of several shapes as JSON text
        try:
            value = json.loads(value)
        except ValueError:
            return {}
    return vars(value) if is_dataclass(value) else value if isinstance(value, Mapping) else {}


def _with_value(value: Any, path: tuple[str, ...], old: Any, new: Any) -> Any:
    """Other fields that repeat the key change with it, since the reward may read one of those."""
    if not path:
        return deepcopy(new)
    fields = dict(_fields(value))
    for name, item in fields.items():
        if name == path[0]:
            fields[name] = _with_value(item, path[1:], old, new)
        elif isinstance(item, str | int | float) and _LIKELY.search(str(name)) and item == old:
            fields[name] = new
    if isinstance(value, str):
        return json.dumps(fields)
    return fields if isinstance(value, Mapping) else type(value)(**fields)


def key_candidates(problems: Sequence[Problem], named: str | None = None, as_written: bool = False) -> list[Key]:
    """Every way to read a field that may hold the answers to these problems, the likeliest first."""
    columns = [{name: _fields(value) or value for name, value in each.columns.items()} for each in problems[:3]]
    paths = list(dict.fromkeys(path for own in columns for path, _ in leaves(own)))
    paths = [path for path in paths if (named in (str(Key(path)), path[-1]) if named else path[-1] not in _NEVER)]
    keys = [Key(path, reading) for path in paths for reading in ([""] if as_written else READINGS)]

    def is_long(key: Key) -> bool:
        return sum(len(key.of(each) or "") for each in problems) > 80 * len(problems)

    questions, seen = tuple(map(question_text, problems)), dict[tuple[str | None, ...], Key]()

    def rank(key: Key) -> tuple[int, ...]:
        """A whole record as JSON holds its answer too, so its fields come first."""
        return not key.is_likely, is_long(key), key.reading == "as JSON", is_long(Key(key.path)), len(key.path)

    for key in sorted(keys, key=rank):
        texts = tuple(map(key.of, problems))
        is_the_prompt = tuple(map(Key(key.path).of, problems)) == questions
        may_be_key = named or (not is_the_prompt and (key.is_likely or len({*texts}) > 1))
        if may_be_key and 2 * sum(map(bool, texts)) >= len(texts):
            seen.setdefault(texts, key)

    return list(seen.values())
