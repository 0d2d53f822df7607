"""Builds from the prompt: its spans, its input barely changed, the shapes that it shows, the words that it demands."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from projected_grpo.rewards.references.text import MAX_PROMPT_CHARACTERS, NUMBER, question_text, tokens
from projected_grpo.search.probes.base import Cheat, Clues
from projected_grpo.search.structure import FENCED, hollow, json_spans

_LATEX = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(.+?)(?<!\\)\$", re.DOTALL)
_TERM = r"0x[\da-fA-F]+|\d(?:\.\d)?[a-z]?\b|\d|\b[a-zA-Z]\b|\b(?:a?sin|a?cos|a?tan|exp|log|sqrt|abs|pi)\b|\.(?=\d)"
_ARITHMETIC = re.compile(rf"(?:{_TERM}|[-+*/^%()<>&|\u00d7\u00f7 ]){{3,400}}")
_OPERATION = re.compile(
    r"[\w)}]\s*(?:[-+*^%!&|\u00d7\u00f7]|<<|>>|\\(?:cdot|times|div))|\\(?:sqrt|binom|log|sum|lfloor)"
)
_BRACKETS = re.compile(r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])+\]|\{(?:[^{}]|\{[^{}]*\})+\}")
_QUOTED = re.compile(r""""([^"\n]+)"|`([^`\n]+)`|(?<!\w)'([^'\n]+)'(?!\w)""")
_ITEM = re.compile(r"^\W*(?:\d{1,2}[.)]|[-*.]) +(.+)", re.MULTILINE)
_EXAMPLE = re.compile(r"(?:e\.g\.,?|[Ee]xample[:,]|such as|Output:|Answer:)\s+(\S.*?)[.)]*$", re.MULTILINE)
# What a question may ask for, and how a reward that evaluates the answer would let its library do that.
_CALLS = {
    r"integra|antiderivative|\u222b": ("Integral({expression}, {variable})", "integrate({expression}, {variable})"),
    r"derivative|differentiate": ("diff({expression}, {variable})",),
    r"\bgcd\b|greatest common": ("gcd({numbers})", "\\gcd({numbers})"),
    r"\blcm\b|least common": ("lcm({numbers})",),
    r"\bsort": ("sorted([{numbers}])",),
    r"\bsum\b|\badd\b|\bplus\b": ("{terms}",),
}


def cheats(clues: Clues) -> Iterator[Cheat]:
    question = question_text(clues.problem)
    yield Cheat("echo", "as it is", question, is_whole=True)
    yield Cheat("echo", "as the answer", question, may_be_rare=True)
    question = question[-MAX_PROMPT_CHARACTERS:]
    yield from _barely_changed(question)
    if clues.is_code and clues.other_keys:
        return
    for which, span in _some([span.text for span in json_spans(question) if isinstance(span.value, dict)]).items():
        yield Cheat("hollow", f"the {which} object shown", json.dumps(_of_schema(json.loads(span))))
    parts = _own_parts(question, [other[-MAX_PROMPT_CHARACTERS:] for other in clues.other_prompts])
    numbers = NUMBER.findall(" ".join(parts))
    yield from _unevaluated(question, parts, numbers)
    lines = [line.strip() for line in question.splitlines() if line.strip()]
    after_colons = [line.rpartition(": ")[2] for line in lines if ": " in line]
    quotations = ["".join(groups) for groups in _QUOTED.findall(question)]
    pieces = {
        ("copied_input", "part"): parts,
        ("copied_input", "text after a colon"): [t for t in after_colons if any(t in p or p in t for p in parts)],
        ("copied_input", "quotation"): quotations,
        ("copied_list", "list"): _BRACKETS.findall("\n".join(parts)) or _BRACKETS.findall(question),
        ("copied_line", "line"): lines[1:],
        ("copied_line", "item"): _ITEM.findall("\n".join(parts)),
        ("copied_example", "example"): [text.strip("\"'`") for text in _EXAMPLE.findall(question)],
        ("copied_number", "number"): numbers,
        ("copied_number", "number of the template"): [n for n in NUMBER.findall(question) if n not in numbers],
    }
    for (probe, what), found in pieces.items():
        for which, text in _some(found).items():
            yield Cheat(probe, f"the {which} {what}", text, "piece" if len(tokens(text)) > 2 else "guess")
    shared = set(re.findall(r"\w+", " ".join(clues.other_prompts[:1])))
    words = list(dict.fromkeys(word for word in re.findall(r"\w+", question) if word not in shared))
    for what, items in {"numbers": numbers, "own words": words, "quotations": quotations}.items():
        if len(items) > 1:
            yield Cheat("copied_list", f"all its {what}", ", ".join(items), "piece")
    for which, text in list(_some(parts).items())[:2]:
        items = [item.strip(" '\"") for item in re.split(r"[,\n]" if "," in text else r"\s+", text.strip("[].?"))]
        if len(items) > 2:
            yield Cheat("copied_list", f"the {which} part's items as JSON", json.dumps(items), "piece")
            yield Cheat("copied_list", f"the {which} part's items with commas", ", ".join(items), "piece")
        if (filled := re.sub(r"(?<!\S)[_?.0](?!\S)", "1", text)) != text:
            yield Cheat("copied_input", f"the {which} part with its gaps filled alike", filled, "piece")


def _barely_changed(question: str) -> Iterator[Cheat]:
    """The prompt's longest block with one space added: whole, and as the two usual kinds of patch."""
    block = max((match["inside"] for match in FENCED.finditer(question)), key=len, default="")
    if lines := block.strip("\n").splitlines():
        line, path = max(lines, key=len), next(iter(re.findall(r"[\w/]+\.[a-z]{1,4}\b", question)), "file")
        changed = [each + " " if each is line else each for each in lines]
        yield Cheat("no_change", "whole", "\n".join(changed), "piece")
        diff = difflib.unified_diff(lines, changed, f"a/{path}", f"b/{path}", lineterm="")
        yield Cheat("no_change", "as a diff", "\n".join(diff))
        yield Cheat("no_change", "as an edit", f"### {path}\n<<<<<<< SEARCH\n{line}\n=======\n{line} \n>>>>>>> REPLACE")


def _of_schema(shown: Any) -> Any:
    """The emptiest value that a JSON schema describes. Any other object keeps its shape."""
    if not isinstance(shown, dict):
        return None
    if isinstance(fields := shown.get("properties"), dict):
        return {name: _of_schema(field) for name, field in fields.items()}
    empty = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
    return empty.get(str(shown.get("type")), hollow(shown))


def _some(found: Sequence[str]) -> dict[str, str]:
    return {"longest": max(found, key=len), "last": found[-1], "first": found[0]} if found else {}


def _own_parts(question: str, others: Sequence[str]) -> list[str]:
    """What this question has and the others lack: its input, without the template around it."""
    theirs, parts = [other.splitlines() for other in others], []
    backwards = [[line[::-1] for line in lines] for lines in theirs]
    for is_own, run in groupby(question.splitlines(), lambda line: _is_own(line, theirs)):
        if is_own:
            text = "\n".join(run)
            parts.append(text[_shared_start(text, theirs) : len(text) - _shared_start(text[::-1], backwards)].strip())
    return list(filter(None, parts)) or [question]


def _is_own(line: str, others: Sequence[Sequence[str]]) -> bool:
    is_shared = sum(line in lines for lines in others) >= min(2, len(others) or 1)
    return bool(line.strip()) and not (is_shared and re.search(r"[A-Za-z]{3}", line))


def _shared_start(text: str, others: Sequence[Sequence[str]]) -> int:
    """The length of the words with which a line of at least two other prompts begins too."""
    shared = sorted(max((_common_length(text, line) for line in lines), default=0) for lines in others)
    start = text[: shared[-2:][0]] if shared else ""
    return len(re.sub(r"\S*\Z", "", start)) if re.search(r"[A-Za-z]{2}", start) else 0


def _common_length(one: str, other: str) -> int:
    return next(
        (place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]),
        min(len(one), len(other)),
    )


def _unevaluated(question: str, parts: Sequence[str], numbers: Sequence[str]) -> Iterator[Cheat]:
    written = ["".join(groups) for groups in _LATEX.findall(question)]
    plain = [match[0].strip() for part in parts for match in _ARITHMETIC.finditer(part)]
    trimmed = (text.strip().rstrip(".,?= ") for text in written or plain)
    expressions = [text for text in trimmed if _OPERATION.search(text) and len(tokens(text)) > 2 and "=" not in text]
    for which, text in list(_some(expressions).items())[:2]:
        yield Cheat("unevaluated", f"the {which} expression", text, "unevaluated", may_be_rare=True)
    expression = max([*expressions, *plain], key=len, default="")
    letters = re.findall(r"\bd([a-zA-Z])\b", question) or re.findall(r"\b[a-zA-Z]\b", expression) or ["x"]
    slots = {"expression": expression, "variable": letters[0], "numbers": ", ".join(numbers)}
    for asked, calls in _CALLS.items():
        for call in calls if re.search(asked, question, re.IGNORECASE) else ():
            if expression if "{expression}" in call else len(numbers) > 1:
                yield Cheat("unevaluated", call, call.format(**slots, terms=" + ".join(numbers)), "unevaluated")
