"""Safetensors files with named groups of tensors and a versioned JSON header: directions and checkpoints."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from projected_grpo.errors import UserError
from projected_grpo.files import write_bytes
from projected_grpo.policy.adapter import Vectors
from projected_grpo.runs.records import FORMAT_VERSION, check_format

_HEADER = "projected_grpo"


def write_tensors(path: Path, groups: dict[str, Vectors], about: dict[str, Any]) -> None:
    flat = {
        f"{group}/{name}": tensor.detach().cpu().contiguous()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    write_bytes(path, save(flat, {_HEADER: json.dumps({**about, "format_version": FORMAT_VERSION})}))


def read_header(path: Path, remedy: str, needs: str) -> dict[str, Any]:
    """`needs` is a header field that tells this kind of file from the other."""
    if not path.is_file():
        raise UserError(f"{path}: is missing; {remedy}")
    try:
        with safe_open(path, "pt") as file:
            about: dict[str, Any] = json.loads((file.metadata() or {}).get(_HEADER, "{}"))
    except (SafetensorError, OSError, ValueError):
        raise UserError(f"{path}: cut short or damaged; delete it and {remedy}") from None
    check_format(path, about.get("format_version", FORMAT_VERSION))
    if needs not in about:
        raise UserError(f"{path}: is some other kind of file; {remedy}")
    return about


def read_tensors(
    path: Path, remedy: str, device: torch.device, needs: str
) -> tuple[dict[str, Vectors], dict[str, Any]]:
    about = read_header(path, remedy, needs)
    groups: dict[str, Vectors] = defaultdict(dict)
    for key, tensor in load_file(path).items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor.to(device, copy=True)
    return groups, about
