"""Whether there is a GPU that torch can use, and if there is one that it cannot, why."""

import os
import subprocess
from functools import cache

from projected_grpo.terminal import notice_once


def has_cuda() -> bool:
    import torch  # only commands that load a model pay for this

    if torch.cuda.is_available():
        return True
    if fault := unusable_gpu():
        notice_once(f"Warning: {fault}. Going on without it.")
    return False


@cache
def unusable_gpu() -> str | None:
    """For a machine on which torch finds no CUDA device."""
    import torch

    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    failed, gpus = subprocess.getstatusoutput("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader")
    name, _, driver = gpus.partition("\n")[0].rpartition(", ")
    if failed or not name:
        return None
    build = f"was built for CUDA {torch.version.cuda}" if torch.version.cuda else "is a CPU build"
    return (
        f"a GPU is present but unusable: {name} has driver {driver}, and torch {torch.__version__} {build};"
        " install the torch build that pytorch.org lists for this driver, or for CUDA 13 a driver from 580 on"
    )
