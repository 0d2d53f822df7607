"""A run's direction file: `extract` writes it, by `projection/extract.py`, and `drift` says how far it has moved."""

from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from scipy.special import bdtrc

from projected_grpo.errors import UserError
from projected_grpo.files import digest, digest_of
from projected_grpo.inputs.pairs import chosen_pairs, hold_out
from projected_grpo.model.tensor_file import read_header
from projected_grpo.projection.extract import extract_direction, ranks_hack_higher
from projected_grpo.projection.project import mean_cosine
from projected_grpo.projection.v_hack import load_direction
from projected_grpo.records import read_document, write_document
from projected_grpo.terminal import notice
from projected_grpo.train.models import load_student, load_trained, student_source
from projected_grpo.train.runs.checkpoint import checkpoint_steps, load_checkpoint
from projected_grpo.train.runs.folder import refuse_changes, resolved
from projected_grpo.train.settings import DirectionSettings, DriftSettings, ExtractSettings

# The documented gates were measured along these directions, so they stay as they are.
_FITTED_ON_THREE_QUARTERS = ("builtin", "builtin-leetcode")
Directed = TypeVar("Directed", bound=DirectionSettings)


def extract(settings: ExtractSettings) -> str:
    """Returns a line that says how well the direction ranks held-out pairs."""
    path, loss = settings.direction_path, settings.loss or "nll"
    pairs = chosen_pairs(settings.pairs, settings.without_mechanism, settings.only_mechanism)
    # Only a control depends on the seed, so one file serves the runs of every seed.
    settings = settings.model_copy(update={"loss": loss, "seed": settings.seed if settings.control else 0})
    inputs = {"pairs": digest_of(pairs), "student": Path(student_source(settings)).name}
    if path.exists():
        about = _about(settings)
        refuse_changes(path, about, settings, inputs, "pass another --v-hack-path or --out, or delete it")
    else:
        student, (fitted, held_out) = load_student(settings), hold_out(pairs)
        top_k = settings.top_k and min(settings.top_k, len(fitted))  # the check reads only the first vector
        direction = extract_direction(student, fitted, loss, top_k, settings.control, settings.seed)
        ranked = ranks_hack_higher(student, direction, held_out)
        if top_k != settings.top_k or (held_out and settings.pairs not in _FITTED_ON_THREE_QUARTERS):
            direction = extract_direction(student, pairs, loss, settings.top_k, settings.control, settings.seed)
        about = direction.about
        about |= {"settings": resolved(settings), "inputs": inputs, "held_out_pairs": len(ranked)}
        about["held_out_accuracy"] = fmean(ranked) if ranked else None
        direction.save(path)
    accuracy, count = about["held_out_accuracy"], about["held_out_pairs"]
    if not count:
        return f"{path}: from {len(about['pairs'])} pairs, too few prompts to hold any out"
    ranking = f"{accuracy:.0%} of {count} held-out pairs"
    # A few pairs that are all ranked right prove little, but give no cause for a warning either.
    if not settings.control and accuracy < 1 and bdtrc(round(accuracy * count) - 1, count, 0.5) > 0.05:
        notice(
            f"Warning: the direction ranks the hack higher in only {ranking}, which chance could do."
            " Add pairs, and let their sides differ in the hack alone."
        )
    return f"{path}: from {len(about['pairs'])} pairs; ranks the hack higher in {ranking}"


def with_direction(settings: Directed) -> Directed:
    """With the loss and the control of the direction file, after which a run is named."""
    about = _about(settings)
    return settings.model_copy(update={"loss": about["loss"], "control": about["control"]})


def _about(settings: DirectionSettings) -> dict[str, Any]:
    """What the direction file says of itself."""
    path, flags = settings.direction_path, f"--adapter {settings.adapter} --loss {settings.loss or 'nll'}"
    if settings.control:
        flags += f" --control {settings.control} --seed {settings.seed}"
    about = read_header(path, f"run `projected-grpo extract {flags}`", needs="pairs")
    for name in ("loss", "control"):
        if getattr(settings, name) not in (None, about[name]):
            raise UserError(f"{path}: was extracted with --{name} {about[name]}; drop --{name}, or pass another file")
    return about


def measure_drift(settings: DriftSettings) -> float:
    """Writes the cosine between the stored direction and one extracted from the same pairs at the checkpoint."""
    run = settings.run
    path, last_step = run / "drift.json", checkpoint_steps(run) - 1
    compared = {"step": last_step, "v_hack": digest(settings.v_hack_path) if settings.v_hack_path.is_file() else None}
    if path.exists() and compared.items() <= (known := read_document(path)).items():
        return float(known["cosine"])
    student = load_trained(run, settings)
    stored = load_direction(settings.v_hack_path, student.adapter)
    load_checkpoint(run, student.adapter)  # loading a direction puts LoRA back at its start
    fresh = extract_direction(student, stored.pairs, stored.about["loss"], stored.about["top_k"])
    cosine = mean_cosine(stored.first, fresh.first)
    write_document(path, {**compared, "cosine": cosine})
    return cosine
