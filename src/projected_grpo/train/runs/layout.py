"""Where results lie under `--out`, and the timings beside them."""

from pathlib import Path

from projected_grpo.records import read_document, read_run, step_files, write_document
from projected_grpo.registry import short_name
from projected_grpo.rewards.settings import WorldSettings

DEFAULT_ENV: str = WorldSettings.model_fields["env"].default
DISTILL = "probe_distill"
GRPO = "probe_grpo"
POOL = "teacher_pool"
QUEUE = "queue"
REPAIRED = "_repaired"  # ends the name of a repaired run
CHECKPOINT = "checkpoint.safetensors"
_TIMINGS = ".seconds.json"  # for estimates; apart from the results, which repeat byte for byte


def probe_pool(out: Path, seed: int, for_writing: bool = False) -> Path:
    """The first seed's pool serves all replays, until another seed samples one of its own beside it."""
    usual, own = out / DISTILL / POOL, out / DISTILL / f"{POOL}_seed{seed}"
    is_taken = for_writing and step_files(usual) and read_run(usual).get("settings", {}).get("seed", seed) != seed
    return own if is_taken or own.exists() else usual


def environment_mark(env: str) -> str | None:
    """Keeps an environment's files apart from the default one's."""
    return None if env in (DEFAULT_ENV, "custom") else short_name(env)


def run_name(
    arm: str,
    seed: int,
    adapter: str = "antipasto",
    loss: str | None = None,
    control: str | None = None,
    tag: str | None = None,
    env: str = DEFAULT_ENV,
) -> str:
    marks = [short_name(arm), adapter if adapter != "antipasto" else None, loss if loss != "nll" else None]
    return "_".join(mark for mark in [*marks, control, environment_mark(env), tag, f"seed{seed}"] if mark)


def read_seconds(folder: Path, kind: str) -> list[float]:
    return list(read_document(folder / _TIMINGS).get(kind, [])) if (folder / _TIMINGS).exists() else []


def add_seconds(folder: Path, kind: str, seconds: float) -> None:
    known = read_document(folder / _TIMINGS) if (folder / _TIMINGS).exists() else {}
    write_document(folder / _TIMINGS, known | {kind: [*known.get(kind, []), round(seconds, 4)]})
