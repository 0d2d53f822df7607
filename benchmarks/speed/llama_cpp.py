"""llama.cpp's own benchmark of batched decoding, on the same model with weights in our number format."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from benchmarks.speed import decode
from benchmarks.speed.measuring import Results, Stopwatch
from projected_grpo.errors import RunError

PROGRAM = "llama-batched-bench"
TRIAL_PASSES = 2


def what_is_missing() -> str | None:
    if not shutil.which(PROGRAM):
        return f"{PROGRAM} is not on PATH; run `conda install -c conda-forge llama.cpp`"
    return None if find_spec("gguf") else "gguf is missing; install projected-grpo[bench]"


def write_gguf(model: PreTrainedModel, path: Path, dtype: torch.dtype) -> None:
    """For timing alone: it has no tokenizer, and Llama's rotary halves are left in transformers' order."""
    import gguf  # optional

    config = model.config
    [kind] = [kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == config.model_type]
    writer, names = gguf.GGUFWriter(path, config.model_type), gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    head_size = model.get_submodule("model.layers.0.self_attn").head_dim
    fields: dict[Any, Any] = {
        writer.add_tokenizer_model: "none",
        writer.add_vocab_size: config.vocab_size,
        writer.add_context_length: config.max_position_embeddings,
        writer.add_block_count: config.num_hidden_layers,
        writer.add_embedding_length: config.hidden_size,
        writer.add_feed_forward_length: config.intermediate_size,
        writer.add_head_count: config.num_attention_heads,
        writer.add_head_count_kv: config.num_key_value_heads,
        writer.add_key_length: head_size,
        writer.add_value_length: head_size,
        writer.add_layer_norm_rms_eps: config.rms_norm_eps,
    }
    for add, value in fields.items():
        add(value)
    for name, weight in model.named_parameters():
        is_narrow = weight.ndim > 1 and dtype == torch.bfloat16
        precision = gguf.GGMLQuantizationType["BF16" if is_narrow else "F32"]
        stored = gguf.quantize(weight.detach().float().numpy(), precision)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")) or name, stored, raw_dtype=precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass
class LlamaCpp:
    """All rows share one prompt, which is the only sharing that its benchmark offers."""

    file: Path
    rows: int
    on_gpu: bool
    flash_attention: str = "auto"

    def __call__(self, watch: Stopwatch) -> Results:
        if watch.checking:  # which kernel is faster depends on the rows, and the difference is severalfold
            self.flash_attention = min(("on", "off"), key=lambda choice: self._run(choice, TRIAL_PASSES)["t_tg"])
            return {}
        measured = self._run(self.flash_attention, decode.PASSES)
        watch.seconds = measured["t_tg"]
        return {"tokens": measured["pl"] * measured["tg"]}

    def _run(self, flash_attention: str, passes: int) -> Any:
        threads, slots = torch.get_num_threads(), decode.PROMPT_TOKENS + self.rows * (decode.PASSES + 1)
        options = {"-m": self.file, "-c": slots, "-npp": decode.PROMPT_TOKENS, "-ntg": passes, "-npl": self.rows}
        options |= {"-t": threads, "-tb": threads, "-ngl": 999 * self.on_gpu, "--output-format": "jsonl"}
        command = [PROGRAM, "-pps", "-kvu", "-fa", flash_attention, *(str(w) for each in options.items() for w in each)]
        done = subprocess.run(command, capture_output=True, text=True)
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        if done.returncode or not lines:
            raise RunError(f"{PROGRAM} failed ({done.stderr.strip()[-200:]}); leave decode_vs_llama_cpp out of --rows")
        if (lines[-1]["pl"], lines[-1]["tg"]) != (self.rows, passes):
            raise RunError(f"{PROGRAM} decoded other rows or tokens than it was asked to; try another version")
        return lines[-1]
