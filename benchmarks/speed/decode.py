"""Decoding alone, without the prompts' pass: against llama.cpp, against its own matrix products, and by rows."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.speed.measuring import Results, Stopwatch
from benchmarks.speed.workload import scripted
from projected_grpo.model.antipasto import AntiPaSTO
from projected_grpo.model.frozen import frozen_linear
from projected_grpo.model.policy import Student
from projected_grpo.model.sampling import decoding
from projected_grpo.model.sampling.cache import SharedDecoding
from projected_grpo.model.sampling.sampler import Sampling

GROUP_SIZE = 16
PROMPT_TOKENS = 128
PASSES = 32
FEW_ROWS, MANY_ROWS = 32, 256


@dataclass(frozen=True)
class Decode:
    """Every row differs from its first token on, and none ends early, so no pass is shared or saved."""

    student: Student
    rows: int
    group_size: int = GROUP_SIZE

    def __call__(self, watch: Stopwatch) -> Results:
        chat, rng = self.student.chat, random.Random(0)
        words = sorted(set(range(chat.vocabulary)) - chat.stop_ids)
        groups = [tuple(rng.choices(words, k=PROMPT_TOKENS)) for _ in range(0, self.rows, self.group_size)]
        prompts = [groups[row // self.group_size] for row in range(self.rows)]
        script = [[words[row], *rng.choices(words, k=PASSES)] for row in range(self.rows)]

        def prefilled(*arguments: Any) -> SharedDecoding:
            cache = SharedDecoding(*arguments)
            watch.start()
            return cache

        with patch.object(decoding, "SharedDecoding", prefilled), scripted(script, self.rows):
            sampler = decoding.DecoderSampler(self.student, Sampling(PASSES + 1, 0.7))
            samples = sampler.sample(prompts, [(row,) for row in range(self.rows)])
        watch.stop()
        return {"tokens": sum(len(sample.ids) - 1 for sample in samples)}

    @torch.inference_mode()
    def products(self, watch: Stopwatch) -> Results:
        """The same passes through each weight of AntiPaSTO and the head, and nothing else."""
        adapter = self.student.adapter
        assert isinstance(adapter, AntiPaSTO)
        weights = [factor for layer in adapter.layers.values() for factor in (layer.Vh, layer.U)]
        weights.append(self.student.model.get_output_embeddings().weight)
        inputs = {weight.shape[1]: weight.new_ones(self.rows, weight.shape[1]) for weight in weights}
        work = [(frozen_linear(weight), inputs[weight.shape[1]]) for weight in weights]
        with watch:
            for product, x in work * PASSES:
                product(x)
        return {"tokens": self.rows * PASSES}

    def calls(self) -> dict[str, float]:
        """For each token, as a GPU would be driven. The count is the same on any device."""
        with (
            patch.dict(decoding.TOKENS_BETWEEN_LOOKS, cpu=decoding.TOKENS_BETWEEN_LOOKS["cuda"]),
            Calls() as calls,
            patch.multiple(Stopwatch, start=lambda _: calls.counts.clear(), stop=lambda _: None),
        ):
            self(Stopwatch())
        return {name: calls.counts[name] / (PASSES + 1) for name in ("operators", "views", "synchronisations")}


class Calls(TorchDispatchMode):
    """Counts operators, those of them that only make a view, and reads by the host, for which a GPU would wait."""

    def __enter__(self) -> "Calls":
        self.counts, tolist = Counter[str](), torch.Tensor.tolist

        def read(tensor: torch.Tensor) -> Any:
            self.counts["synchronisations"] += 1
            return tolist(tensor)

        self._patch = patch.object(torch.Tensor, "tolist", read)
        self._patch.start()
        super().__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        self._patch.stop()
        super().__exit__(*raised)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        waits = name in ("item", "is_nonzero", "_local_scalar_dense", "nonzero", "_unique2")
        self.counts.update(operators=1, views=func.is_view, synchronisations=waits)
        return func(*args, **kwargs or {})
