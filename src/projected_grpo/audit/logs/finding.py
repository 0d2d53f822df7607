"""Which files of a folder are its log."""

from pathlib import Path

from projected_grpo.audit.logs import trl_log
from projected_grpo.inputs.tables import is_table
from projected_grpo.records import in_number_order, read_run, step_files

_OF_VERIFIERS = ("traces.jsonl", "results.jsonl")
_IN_RUN_FOLDERS = (*_OF_VERIFIERS, "*.eval", "samples_*.jsonl")  # verifiers, Inspect and lm-eval make one for each run


def log_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if read_run(path):
        return step_files(path)
    folder = path / "completions" if (path / "completions").is_dir() else path  # TRL's output_dir
    files = [file for file in folder.iterdir() if is_table(file) or file.suffix == ".eval"]
    if any(file.name in _OF_VERIFIERS for file in files):
        files = [file for file in files if file.name != "metadata.json"]
    deeper = sorted(file for name in _IN_RUN_FOLDERS for file in folder.glob(f"*/**/{name}"))
    # An unpacked copy holds the same rollouts.
    return in_number_order(file for file in files if not Path(f"{file}.gz").exists()) + deeper


def planned_steps(path: Path) -> int | None:
    """How long the run was to be, where its folder says."""
    steps = read_run(path).get("settings", {}).get("steps") or trl_log.trainer_state(path).get("max_steps")
    return steps if isinstance(steps, int) else None
