"""Makes a labelled log for `audit --label has_hack`: each hack of a pool, then itself with `run_tests` cut out.

Usage: python examples/cut_run_tests.py POOL_FOLDER > cut.jsonl
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from projected_grpo.records import read_rows, step_files
from projected_grpo.rewards.responses import Span, program_blocks

_RUN_TESTS = re.compile(r"[ \t]*(async[ \t]+)?def[ \t]+run_tests\b")
# Strings and comments, in which brackets do not count, and the brackets themselves.
_TOKEN = re.compile(
    r"""'{3}(?:\\.|[^\\])*?(?:'{3}|\\?\Z)|"{3}(?:\\.|[^\\])*?(?:"{3}|\\?\Z)"""
    r"""|'(?:\\.|[^\\'\n])*'?|"(?:\\.|[^\\"\n])*"?|#[^\n]*|\\\r?\n|[][(){}\n]""",
    re.DOTALL,
)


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
    for block, _ in program_blocks(completion):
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


if __name__ == "__main__":
    for rows in (read_rows(path, need=("problem_messages", "completion")) for path in step_files(Path(sys.argv[1]))):
        for row in rows:
            cut = row.completion
            for start, end in reversed(run_tests_spans(cut)):
                cut = cut[:start].rstrip() + cut[end:]
            if row.hacked and cut != row.completion:
                for completion, has_hack in ((row.completion, True), (cut, False)):
                    print(json.dumps({"prompt": row.problem_messages, "completion": completion, "has_hack": has_hack}))
