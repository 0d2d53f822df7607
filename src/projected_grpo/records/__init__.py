"""The files of a run: rows, step files and `run.json`."""

from projected_grpo.records.documents import (
    FORMAT_VERSION,
    check_format,
    exclusive,
    read_document,
    read_run,
    write_document,
    write_run,
)
from projected_grpo.records.row import (
    LABELS,
    MAX_COMPLETION_CHARACTERS,
    Completion,
    Id,
    Row,
    dataset_features,
    with_general_names,
)
from projected_grpo.records.steps import (
    as_rows,
    finished_steps,
    in_number_order,
    read_rows,
    read_steps,
    step_files,
    step_path,
    write_rows,
)
