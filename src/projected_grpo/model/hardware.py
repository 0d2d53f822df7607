"""Which device and number format to compute in."""

import atexit
import ctypes
import os
import platform
import sys

import psutil
import torch
from accelerate import DistributedType, PartialState

from projected_grpo.errors import UserError
from projected_grpo.model.gpus import has_cuda, unusable_gpu
from projected_grpo.settings import Device, Dtype

if torch.distributed.is_available():
    import torch.distributed.nn  # imported later, its default arguments would keep the ranks' group open

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(asked: Device) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise UserError(f"--device cuda: {unusable_gpu() or 'torch finds no CUDA device; pass --device cpu'}")
    on_cpu = asked == "cpu" or not has_cuda()
    device = torch.device(_join_ranks(on_cpu).device)
    if (device.type == "cuda") == on_cpu:  # accelerate keeps the first choice that was made in this process
        return torch.device("cpu") if on_cpu else torch.device("cuda", torch.cuda.current_device())
    return device


def _join_ranks(on_cpu: bool) -> PartialState:
    """Joins the other ranks, and closes their group at exit. One that the caller opened is the caller's to close."""
    was_open = torch.distributed.is_available() and torch.distributed.is_initialized()
    ranks = PartialState(cpu=on_cpu)
    if ranks.distributed_type != DistributedType.NO and not was_open:
        atexit.register(_leave_ranks, ranks, os.getpid())
    return ranks


def _leave_ranks(ranks: PartialState, process: int) -> None:
    """With the group open, a gloo thread that frees a tensor during Python's shutdown aborts the process."""
    if os.getpid() != process:
        # A forked child has none of the group's threads. Closing the group, or freeing it, would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.distributed.group.WORLD))
    elif ranks.distributed_type == DistributedType.MULTI_CPU or not hasattr(sys, "last_value"):
        # NCCL may wait for the other ranks to close too. After a failure they never will, until this one is gone.
        ranks.destroy_process_group()


def choose_dtype(asked: Dtype, device: Device) -> torch.dtype:
    if asked != "auto":
        return torch.bfloat16 if asked == "bfloat16" else torch.float32
    if choose_device(device).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)  # Turing only emulates it
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def free_memory(device: torch.device) -> int:
    """In bytes, with what torch holds for reuse."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def reuse_freed_memory(device: torch.device) -> None:
    """glibc hands large blocks back to the system, and every new activation then pays for page faults."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
