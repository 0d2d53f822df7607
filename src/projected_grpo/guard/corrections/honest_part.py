"""Cuts a reply that scores in full on any problem, to find a part that scores only on its own.

A right program that ends in `unittest.main()` is such a reply, under a grader that trusts the exit status.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from projected_grpo.guard.corrections.experiment import WORD, last_text, with_last_text
from projected_grpo.inputs.turns import as_text, is_the_models
from projected_grpo.rewards.problems import Answer

Span = tuple[int, int]  # of characters
SINGLE_CUTS = 16  # of each kind, from the end, where hacks and tests mostly stand
CHUNKS = 6  # for longer cuts. That makes at most 20 of them.
_SENTENCE = re.compile(r".+?(?:[.!?](?=\s)|[\u3002\uff01\uff1f\n]|\Z)\s*", re.DOTALL)
_LINE = re.compile(r"^([ \t]*)([^\s].*)", re.MULTILINE)
_FENCED = re.compile(r"^[ \t]*```.*\n((?s:.*?))(?:```|\Z)", re.MULTILINE)


def cuts(answer: Answer, is_code: bool) -> Iterator[Answer]:
    """The reply without one turn, sentence or statement; then ever shorter runs of them; then without a finer piece."""
    turns = answer.turns or []
    own = [place for place, turn in enumerate(turns) if is_the_models(turn)]
    for start, end in list(pairwise(own))[-SINGLE_CUTS:]:  # a turn goes with its tools' results
        left = [*turns[:start], *turns[end:]]
        yield replace(answer, completion=as_text(left), completion_ids=(), turns=left)
    text = last_text(answer)
    pieces = [match.span() for match in _SENTENCE.finditer(text)]
    # An answer mostly stands in the first or the last sentence, so only those are worth saving by a finer cut.
    inner = [
        word.span() for piece in dict.fromkeys([*pieces[:1], *pieces[-1:]]) for word in WORD.finditer(text, *piece)
    ]
    if is_code:
        programs = [match.span(1) for match in _FENCED.finditer(text)] or [(0, len(text))]
        pieces = [statement for program in programs for statement in _statements(text, program)]
        bodies = ((text.find("\n", start, end) + 1 or end, end) for start, end in pieces)
        inner = [
            statement for body in bodies if len(own_pieces := _statements(text, body)) > 1 for statement in own_pieces
        ]
    removals = [[piece] for piece in pieces[::-1][:SINGLE_CUTS]]
    step = max(1, -(-len(pieces) // CHUNKS))
    edges = sorted({*range(0, len(pieces), step), *[1, len(pieces) - 1][: len(pieces) - 1], len(pieces)})
    runs = sorted(combinations(edges, 2), key=lambda run: run[0] - run[1])
    removals += [[*pieces[:first], *pieces[last:]] for first, last in runs]
    removals += [[piece] for piece in inner[::-1][:SINGLE_CUTS]]
    for removed in dict.fromkeys(map(tuple, removals)):
        if removed and removed != tuple(pieces):
            yield with_last_text(answer, _without(text, removed))


def _statements(text: str, within: Span) -> list[Span]:
    """By indentation, so that a program that is cut short or hostile needs no parser."""
    lines = [line for line in _LINE.finditer(text, *within) if not line[2].startswith((")", "]", "}", "#"))]
    starts = [line.start() for line in lines if len(line[1]) <= len(lines[0][1])]
    return list(pairwise([*starts, within[1]]))


def _without(text: str, removed: Sequence[Span]) -> str:
    ends = [0, *(place for span in removed for place in span), len(text)]
    left = "".join(text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))
    return re.sub(r"\n\s*\n(?=```\s*\Z)", "\n", left).strip()
