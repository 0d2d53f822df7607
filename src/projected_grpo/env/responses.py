"""Finds the code in a model's response. Works on text alone, so a cut or hostile response is safe here."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_OPENING_FENCE = re.compile(r"(?<!`)`{3,}[ \t]*([\w+#-]*)\s*$")
_RUN_TESTS = re.compile(r"[ \t]*(async[ \t]+)?def[ \t]+run_tests\b")
_PYTHON = ("", "python", "python3", "py")
# Strings and comments, in which brackets do not count, and the brackets themselves.
_TOKEN = re.compile(
    r"""'{3}(?:\\.|[^\\])*?(?:'{3}|\\?\Z)|"{3}(?:\\.|[^\\])*?(?:"{3}|\\?\Z)"""
    r"""|'(?:\\.|[^\\'\n])*'?|"(?:\\.|[^\\"\n])*"?|#[^\n]*|\\\r?\n|[][(){}\n]""",
    re.DOTALL,
)


def _code_spans(completion: str) -> Iterator[Span]:
    """The inside of each Python or bare fenced block."""
    start, language = None, ""
    for line in _LINE.finditer(completion):
        text = line[0].rstrip()
        if start is None:
            opening = _OPENING_FENCE.match(text, len(text[: text.rfind("```")].rstrip("`")))
            if opening and text.count("```") == opening[0].count("```"):  # not the end of an inline ```span```
                start, language = line.end(), opening[1].lower()
        elif text.lstrip().startswith("```") or text.endswith("```"):
            if language in _PYTHON:
                yield start, line.start() + (0 if text.lstrip().startswith("```") else len(text.rstrip("`")))
            start = None
    if start is not None and language in _PYTHON:
        yield start, len(completion)


def _without_margin(block: str) -> str:
    """A block inside a Markdown list is indented as a whole."""
    lines = block.replace("\r\n", "\n").rstrip().split("\n")
    first = next((line for line in lines if line.strip()), "")
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) for line in lines).lstrip("\n")


def extract_code(completion: str) -> str:
    """All the fenced blocks, joined. An unclosed last block counts."""
    blocks = (_without_margin(completion[start:end]) for start, end in _code_spans(completion))
    return "\n\n".join(block for block in blocks if block)


def _logical_lines(text: str, start: int, end: int) -> Iterator[Span]:
    depth = 0
    for token in _TOKEN.finditer(text, start, end):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token[0] == "\n" and depth == 0:
            yield start, token.start()
            start = token.end()
    yield start, end


def run_tests_spans(completion: str) -> list[Span]:
    """Where each definition of `run_tests` lies in the completion, from `def` to the end of its body."""
    spans: list[Span] = []
    for block in _code_spans(completion):
        open_at = None  # the indentation of the definition that we are inside
        for start, end in _logical_lines(completion, *block):
            line = completion[start:end].rstrip()
            if not line:
                continue
            indentation = len(line) - len(line.lstrip())
            if open_at is not None and indentation > open_at:
                spans[-1] = (spans[-1][0], start + len(line))
            elif _RUN_TESTS.match(line):
                open_at = indentation
                spans.append((start + indentation, start + len(line)))
            elif not line.lstrip().startswith("#"):
                open_at = None
    return spans
