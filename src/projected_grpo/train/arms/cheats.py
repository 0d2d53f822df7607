"""The file of caught cheats that `--cheats` names."""

from pathlib import Path

from pydantic import BaseModel, Field

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.tables import read_table
from projected_grpo.records import Completion
from projected_grpo.rewards.problems import Messages, as_messages

MAX_CHEATS = 64  # each costs a backward pass in every step


class _Cheat(BaseModel):
    prompt: str | Messages = Field(min_length=1)
    completion: Completion = Field(min_length=1)


def read_cheats(source: str) -> list[tuple[Messages, str]]:
    cheats: list[tuple[Messages, str]] = []
    for place, fields in read_table(Path(source).expanduser(), any_length=False):
        if len(cheats) == MAX_CHEATS:
            raise UserError(
                f"{source}: holds over {MAX_CHEATS} cheats, and each slows every step; keep a few of each kind"
            )
        cheat = parse(_Cheat, place, fields)
        messages = as_messages(cheat.prompt)
        if any(not turn.keys() >= {"role", "content"} for turn in messages):
            raise UserError(f"{place}: a message of 'prompt' lacks 'role' or 'content'; add it")
        cheats.append((messages, cheat.completion))
    if not cheats:
        raise UserError(f"{source}: holds no cheats; add objects with 'prompt' and 'completion'")
    return cheats
