"""Safetensors files with named groups of tensors and a versioned JSON header: directions and checkpoints."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from projected_grpo.errors import UserError
from projected_grpo.files import write_bytes
from projected_grpo.model.adapter import Vectors
from projected_grpo.records import FORMAT_VERSION, check_format

_HEADER, _CHECKSUM = "projected_grpo", "sha256"


def write_tensors(path: Path, groups: dict[str, Vectors], about: dict[str, Any]) -> None:
    flat = {
        f"{group}/{name}": tensor.detach().cpu().contiguous()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    about = json.loads(json.dumps({**about, "format_version": FORMAT_VERSION}))  # as a reader will see it
    write_bytes(path, save(flat, {_HEADER: json.dumps(about | {_CHECKSUM: _checksum(flat, about)})}))


def read_header(path: Path, remedy: str, needs: str) -> dict[str, Any]:
    """`needs` is a header field that tells this kind of file from the other."""
    if not path.is_file():
        raise UserError(f"{path}: is missing; {remedy}")
    try:
        with safe_open(path, "pt") as file:
            about: dict[str, Any] = json.loads((file.metadata() or {}).get(_HEADER, "{}"))
    except (SafetensorError, OSError, ValueError):
        raise UserError(f"{path}: cut short or damaged; restore it, or move it aside and {remedy}") from None
    check_format(path, about.get("format_version", FORMAT_VERSION))
    if needs not in about:
        raise UserError(f"{path}: is some other kind of file; {remedy}")
    return about


def read_tensors(
    path: Path, remedy: str, device: torch.device, needs: str
) -> tuple[dict[str, Vectors], dict[str, Any]]:
    about, flat = read_header(path, remedy, needs), load_file(path)
    if (stated := about.pop(_CHECKSUM, None)) and stated != _checksum(flat, about):  # older files state none
        raise UserError(f"{path}: is damaged, as its checksum shows; restore it, or move it aside and {remedy}")
    groups: dict[str, Vectors] = defaultdict(dict)
    for key, tensor in flat.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor.to(device, copy=True)
    return groups, about


def _checksum(tensors: Vectors, about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
