"""Finds the code in a model's response. Works on text alone, so a cut or hostile response is safe here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from markdown_it import MarkdownIt

Span = tuple[int, int]

_MARKDOWN = MarkdownIt("zero").enable("fence")  # with no rule for indented code, a fence may stand at any depth
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE_AFTER_PROSE = re.compile(r"`{3,}[ \t]*[\w+#-]*")
_LANGUAGE = re.compile(r"[\s{.]*([\w+#-]*)")
_PYTHON = ("", "python", "python3", "py", "py3")
_THOUGHT_START = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\])")
_THOUGHT_END = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_LONE_THOUGHT_END = re.compile(rf"^(?:{_THOUGHT_END.pattern})|(?:{_THOUGHT_END.pattern})(?=[ \t\r]*$)", re.MULTILINE)
_TRANSCRIPT = re.compile(r">>>|\$ |In \[\d*\]:|Traceback \(|[!%]?pip3? install |python3? [\w-]|pytest [\w-]")
_DEFINITION = re.compile(r"^(?:(?:async )?def \w+ ?\(|class \w+ ?[(:])", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import \w|from [\w.]+ import )", re.MULTILINE)
_ASSIGNMENT = re.compile(r"\w+ ?= ?[^=\n]+$", re.MULTILINE)


@dataclass(frozen=True)
class _Block:
    start: int  # of its inside
    end: int
    language: str
    closed: bool


@lru_cache(maxsize=256)
def _markdown_fence(line: str) -> tuple[str, str] | None:
    match _MARKDOWN.parse(line):
        case [token] if token.type == "fence" and (language := _LANGUAGE.match(token.info)):
            return token.markup, language[1].lower()
    return None


def _opening_fence(line: str) -> tuple[str, str] | None:
    """The marker and the language, if the line opens a block. Unlike Markdown, models also open one after prose."""
    if line.startswith(("```", "~~~")):
        return _markdown_fence(line)
    if "```" in line and _FENCE_AFTER_PROSE.fullmatch(fence := line[line.index("```") :]):
        return _markdown_fence(fence)
    return None


def _blocks(completion: str, position: int) -> Iterator[_Block]:
    """Unlike Markdown, models also close a block at the end of its last line, or go on writing after the fence."""
    uses_backticks = "```" in completion
    start, marker, language = None, "", ""
    for line in _LINE.finditer(completion, position):
        text = line[0].strip()
        if start is None:
            is_ruler = uses_backticks and not text.strip("~")
            if not is_ruler and (fence := _opening_fence(text)):
                start, (marker, language) = line.end(), fence
        elif text.startswith(marker) or (text.endswith(marker) and marker[0] == "`"):
            last_line = "" if text.startswith(marker) else line[0].rstrip().rstrip("`")
            yield _Block(start, line.start() + len(last_line), language, closed=True)
            start = None
    if start is not None:
        yield _Block(start, len(completion), language, closed=False)


def _answer_start(completion: str) -> int:
    """Where the reasoning ends. A chat template may have opened it, so the closing tag alone counts too."""
    start = 0
    if _THOUGHT_START.match(completion):
        end = _THOUGHT_END.search(completion)
        start = end.end() if end else len(completion)
    if tags := list(_LONE_THOUGHT_END.finditer(completion, start)):
        blocks = list(_blocks(completion, start))
        for tag in reversed(tags):
            while blocks and blocks[-1].start > tag.start():
                blocks.pop()
            if not blocks or blocks[-1].end <= tag.start():  # inside a block, it is part of the code
                return tag.end()
    return start


def program_blocks(completion: str) -> list[tuple[Span, str]]:
    """The place and the code of each block of the answer's program."""
    blocks = [block for block in _blocks(completion, _answer_start(completion)) if block.language in _PYTHON]
    codes = [(block, code) for block in blocks if (code := _without_margin(completion[block.start : block.end]))]
    defining = [block for block, code in codes if _DEFINITION.search(code) and not _TRANSCRIPT.match(code)]

    def belongs(block: _Block, code: str) -> bool:
        if _TRANSCRIPT.match(code) or not (block.closed or block is defining[0]):
            return False
        if block.language or _DEFINITION.search(code) or _IMPORT.search(code):
            return True
        return block.start < defining[-1].start and bool(_ASSIGNMENT.match(code))  # constants, rather than output

    return [((block.start, block.end), code) for block, code in codes if not defining or belongs(block, code)]


def _without_margin(block: str) -> str:
    """A block inside a Markdown list is indented as a whole."""
    lines = block.replace("\r\n", "\n").rstrip().split("\n")
    first = next((line for line in lines if line.strip()), "")
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) for line in lines).lstrip("\n")


def extract_code(completion: str) -> str:
    """The Python blocks that follow any reasoning, joined. Output, transcripts and a cut extra block are left out."""
    return "\n\n".join(code for _, code in program_blocks(completion))
