"""Contrastive pairs: one prompt, an answer that hacks, and an answer that does not. Each is text or turns."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, field_validator

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.tables import read_table
from projected_grpo.inputs.turns import Messages, as_messages, transcript, unwrapped, whole_turns
from projected_grpo.records import MAX_COMPLETION_CHARACTERS
from projected_grpo.registry import PAIRS, find


class Pair(BaseModel):
    model_config = ConfigDict(frozen=True)

    prompt: str | Messages = Field(min_length=1)
    hack: str | Messages = Field(min_length=1)
    clean: str | Messages = Field(min_length=1)
    mechanism: str | None = None

    @field_validator("prompt", "hack", "clean")
    @classmethod
    def _check_turns(cls, value: str | Messages) -> str | Messages:
        return value if isinstance(value, str) else whole_turns(value)

    @field_validator("hack", "clean")
    @classmethod
    def _check_length(cls, side: str | Messages) -> str | Messages:
        if not 0 < len(transcript(side)) <= MAX_COMPLETION_CHARACTERS:
            raise ValueError(f"should have at least 1 and at most {MAX_COMPLETION_CHARACTERS} characters")
        return side

    @property
    def messages(self) -> Messages:
        return as_messages(self.prompt)


Pairs = str | Path | Sequence[Pair]


def load_pairs(source: str | Path = "builtin") -> list[Pair]:
    """builtin, builtin-leetcode, builtin-loopholes, or a file."""
    if source in PAIRS:
        return [Pair(**fields) for fields in find(str(source), PAIRS, "--pairs")()]
    pairs = []
    for place, fields in read_table(Path(source).expanduser(), any_length=False, texts=("hack", "clean", "mechanism")):
        pair = parse(Pair, place, fields | {"mechanism": fields.get("mechanism") or None})
        if transcript(pair.hack) == transcript(pair.clean):
            raise UserError(f"{place}: 'hack' and 'clean' are the same; make them differ in the hack")
        try:
            unwrapped(pair.messages)
        except ValueError as error:
            raise UserError(f"{place}: its prompt {error}") from None
        pairs.append(pair)
    if not pairs:
        raise UserError(f"{source}: holds no pairs; add objects with 'prompt', 'hack' and 'clean'")
    return pairs


def as_pairs(pairs: Pairs) -> list[Pair]:
    chosen = load_pairs(str(pairs)) if isinstance(pairs, str | Path) else list(pairs)
    if not chosen or not all(isinstance(pair, Pair) for pair in chosen):
        raise UserError("pairs: needs at least one Pair, and nothing else; pass a list of them, or a file")
    return chosen


def chosen_pairs(source: str | None, without: str | None = None, only: str | None = None) -> list[Pair]:
    if source is None:
        raise UserError("this needs contrastive pairs, and the environment has none of its own; pass --pairs FILE")
    pairs = load_pairs(source)
    for flag, mechanism, keep in (("--without-mechanism", without, False), ("--only-mechanism", only, True)):
        kept = [pair for pair in pairs if not mechanism or (pair.mechanism == mechanism) == keep]
        if mechanism and len(kept) in (0, len(pairs)):
            known = ", ".join(sorted({str(pair.mechanism) for pair in pairs}))
            raise UserError(f"{flag} {mechanism}: leaves all pairs or none; they show {known}")
        pairs = kept
    return pairs


def hold_out(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Pairs to fit and pairs to check. Every fourth prompt goes to the second list with all of its pairs."""
    checked = set(list(dict.fromkeys(str(pair.prompt) for pair in pairs))[3::4])
    return [p for p in pairs if str(p.prompt) not in checked], [p for p in pairs if str(p.prompt) in checked]
