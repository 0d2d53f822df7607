"""The files of a run: rows, step files and `run.json`."""

from projected_grpo.records.documents import (
    FORMAT_VERSION,
    check_format,
    exclusive,
    read_document,
    read_run,
    refuse_other_settings,
    write_document,
    write_run,
)
from projected_grpo.records.row import MAX_COMPLETION_CHARACTERS, Completion, Id, Row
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
from projected_grpo.records.stored_row import LABELS, StoredRow, dataset_features, with_general_names
