"""`doctor`: what the settings need, against what this machine has. It fetches no weights."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import psutil
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from projected_grpo.errors import UserError
from projected_grpo.model.gpus import unusable_gpu
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.models import linear_names, loading
from projected_grpo.probe.pueue import HOW_TO_GET, pueue_problem
from projected_grpo.rewards.opening import open_environment
from projected_grpo.sandbox.client import confinement_problem
from projected_grpo.settings import PRESETS, cache_folder
from projected_grpo.terminal import plain, print_table, stdout
from projected_grpo.train.models import student_folder
from projected_grpo.train.settings import TeacherSettings
from projected_grpo.worlds.settings import TaskSettings

USUAL_PROMPT_TOKENS = 512


@dataclass(frozen=True)
class Check:
    name: str
    need: str
    have: str
    ok: bool
    remedy: str = ""
    required: bool = True

    @property
    def status(self) -> str:
        return "ok" if self.ok else "MISSING" if self.required else "note"


@dataclass(frozen=True)
class Footprint:
    """In bytes, counted from the model's shape. The allocator's slack comes on top."""

    stored: int  # the weights as they are downloaded
    svd: int  # on disk, in fp32
    running: int  # factored weights and a backward pass's activations; the sampler's cache shrinks to fit


def run_doctor(settings: TeacherSettings) -> int:
    checks = list(examine(settings))
    stdout.print(f"Preset {settings.preset}\n")
    print_table(["", "status", "need", "have"], [[c.name, c.status, c.need, c.have] for c in checks])
    stdout.print()
    for check in checks:
        if not check.ok:
            stdout.print(plain(f"{check.name}: {check.remedy}."), soft_wrap=True)  # whole lines, to copy from
    missing = [check.name for check in checks if check.status == "MISSING"]
    stdout.print(f"Not ready: {', '.join(missing)}." if missing else "Ready.")
    return int(bool(missing))


def examine(settings: TeacherSettings) -> Iterator[Check]:
    wants_cuda = settings.device == "cuda" or (settings.device == "auto" and settings.preset != "small")
    if not torch.cuda.is_available():
        settings = settings.model_copy(update={"device": "cpu"})  # so that the other checks can go on
    device, dtype = choose_device(settings.device), choose_dtype(settings.dtype, settings.device)
    on_cuda = device.type == "cuda"
    have = torch.cuda.get_device_name(device) if on_cuda else f"CPU, {torch.get_num_threads()} threads"
    remedy = "install a CUDA build of torch on a machine with a GPU, or pass --preset small or --device cpu"
    fault = None if torch.cuda.is_available() else unusable_gpu()
    is_fine = on_cuda or not (wants_cuda or fault)
    yield Check("device", "a CUDA GPU" if wants_cuda else "any", have, is_fine, fault or remedy, wants_cuda)
    usable = not on_cuda or dtype == torch.float32 or torch.cuda.is_bf16_supported(including_emulation=False)
    have = str(dtype).removeprefix("torch.") + ("" if usable else ", emulated")
    yield Check("dtype", settings.dtype, have, usable, "pass --dtype float32")

    yield (model := _source("model", settings.model, "config.json"))
    if settings.teacher:
        yield _source("teacher", settings.teacher, "adapter_config.json", "config.json")
    yield _problems(settings)
    if model.ok:
        try:
            size = footprint(settings, dtype, on_cuda)
        except UserError as error:
            yield Check("shape", "a causal language model", "none that loads", False, str(error))
        else:
            yield from _memory(size, device)
            yield from _disk(size, settings, is_downloaded=model.have != "reachable")

    fault = confinement_problem()
    remedy = "use Linux with Landlock and seccomp, or pass --allow-unconfined on a machine that you can throw away"
    yield Check("sandbox", "confinement", fault or "confined", not fault, remedy, not settings.allow_unconfined)
    fault = pueue_problem()
    yield Check("pueue", "version 4, to queue", fault or "installed", not fault, HOW_TO_GET, required=False)


def footprint(settings: TeacherSettings, dtype: torch.dtype, on_cuda: bool = False) -> Footprint:
    with loading(settings.model, "--model"), torch.device("meta"):
        config = AutoConfig.from_pretrained(settings.model)
        model = AutoModelForCausalLM.from_config(config)
    shapes = {name: model.get_parameter(f"{name}.weight").shape for name in linear_names(model)}
    weights = sum(parameter.numel() for parameter in model.parameters())
    factors = sum(min(shape) * sum(shape) for shape in shapes.values())  # U and Vh
    unwrapped = weights - sum(shape.numel() for shape in shapes.values())
    text = config.get_text_config()
    # Only a CPU keeps attention's probabilities, one for each key. A GPU's fused kernel computes them again.
    keys = 0 if on_cuda else min(settings.micro_batch_tokens, USUAL_PROMPT_TOKENS + settings.max_new_tokens)
    layers, of_layer = text.num_hidden_layers, _kept_for_backward(text, shapes, keys, dtype)
    if settings.activation_checkpointing:
        activations = settings.micro_batch_tokens * (of_layer + layers * text.hidden_size * dtype.itemsize)
    else:
        activations = settings.micro_batch_tokens * layers * of_layer
    if PRESETS[str(settings.preset)].get("adapter") == "lora":  # which keeps W, and needs no SVD
        unwrapped, factors = weights, 0
    running = (unwrapped + factors) * dtype.itemsize + activations
    return Footprint(weights * model.dtype.itemsize, factors * 4, running)


def _kept_for_backward(config: Any, shapes: dict[str, torch.Size], keys: int, dtype: torch.dtype) -> int:
    """Bytes for one token in one layer of `decoder.py`, with AntiPaSTO."""

    def outputs(*endings: str) -> int:
        return sum(shape[0] for name, shape in shapes.items() if name.endswith(endings)) // config.num_hidden_layers

    between_factors = sum(map(min, shapes.values())) // config.num_hidden_layers
    attention = outputs("q_proj", "k_proj", "v_proj") + config.num_attention_heads * keys
    mlp = 2 * outputs("gate_proj") + outputs("up_proj")
    normed = 2 * config.hidden_size + outputs("q_proj", "k_proj") * (config.model_type == "qwen3")  # in fp32
    return int((between_factors + attention + mlp) * dtype.itemsize + normed * 4)


def _source(name: str, source: str, *markers: str, kind: str = "model") -> Check:
    """A folder or a repository on the hub, which should have one of the files `markers`."""
    remedy = f"check the name, the network and HF_TOKEN, or pass a path as --{name}"
    if Path(source).is_dir():
        whole = any((Path(source) / marker).exists() for marker in markers) and _has_weights(Path(source))
        return Check(name, source, "a folder" if whole else "a folder without a whole model", whole, remedy)
    try:
        cached = [huggingface_hub.try_to_load_from_cache(source, marker, repo_type=kind) for marker in markers]
        if any(isinstance(path, str) and (kind != "model" or _has_weights(Path(path).parent)) for path in cached):
            return Check(name, source, "cached", True)
        found = any(huggingface_hub.file_exists(source, marker, repo_type=kind) for marker in markers)
    except Exception as error:  # the hub's client raises many unrelated kinds
        return Check(name, source, f"not reachable ({type(error).__name__})", False, remedy)
    return Check(name, source, "reachable" if found else "not found", found, remedy)


def _has_weights(folder: Path) -> bool:
    if index := next(folder.glob("*.index.json"), None):
        return all((folder / shard).exists() for shard in json.loads(index.read_text())["weight_map"].values())
    return any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir())


def _problems(settings: TeacherSettings) -> Check:
    if not (source := settings.problems):
        return Check("problems", "two files", "none", False, "name them with --problems and --eval-problems")
    if any(source == preset.get("problems") for preset in PRESETS.values()):  # too large to fetch for a check
        return _source("problems", source, "README.md", kind="dataset")
    try:
        with open_environment(settings.to(TaskSettings)) as environment:
            count = environment.count_problems(settings.split)
    except UserError as error:
        return Check("problems", settings.problems, "unreadable", False, str(error))
    return Check("problems", settings.problems, f"{count} in {settings.split}", True)


def _memory(size: Footprint, device: torch.device) -> Iterator[Check]:
    remedy = "free some, lower --micro-batch-tokens, or pass --activation-checkpointing"
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        yield _room("GPU memory", size.running, torch.cuda.mem_get_info(device)[0], remedy)
        yield _room("memory", size.stored, free, "free some: a model is loaded on the CPU first")
    else:
        yield _room("memory", max(size.running, size.stored), free, remedy)


def _disk(size: Footprint, settings: TeacherSettings, is_downloaded: bool) -> Iterator[Check]:
    """What is still to be written."""
    # An SVD is filed under its weights, which are not loaded here. One of the same size is taken to be it.
    sizes = [sum(file.stat().st_size for file in svd.iterdir()) for svd in cache_folder().glob("svd/*/")]
    need = 0 if any(size.svd <= each <= 1.05 * size.svd for each in sizes) else size.svd
    if settings.warm_start_epochs and not student_folder(settings).exists():
        need = size.svd + size.stored
    hub, cache = _existing(Path(huggingface_hub.constants.HF_HUB_CACHE)), _existing(cache_folder())
    if not is_downloaded and hub.stat().st_dev == cache.stat().st_dev:
        need += size.stored
    elif not is_downloaded:
        yield _room("hub disk", size.stored, shutil.disk_usage(hub).free, f"free space in {hub}, or set HF_HOME")
    yield _room("disk", need, shutil.disk_usage(cache).free, f"free space in {cache}, or set PROJECTED_GRPO_CACHE")


def _room(name: str, need: int, free: int, remedy: str) -> Check:
    return Check(name, f"at least {need / 1e9:.1f} GB", f"{free / 1e9:.1f} GB free", free >= need, remedy)


def _existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())
