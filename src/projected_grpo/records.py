"""Keeps a documented import working. The row itself is in `runs/records.py`."""

from projected_grpo.runs.records import dataset_features

__all__ = ["dataset_features"]
