"""The fast sampler: our own decoder over the cache in `cache.py`.

Until every row has ended: give the free blocks to waiting rows, run a burst of decoding steps, and read the tokens.
A row that ends inside a burst runs on to the end of it, and those tokens are thrown away.

A GPU hates to wait for the host, so it replays steps of a few shapes, and each row has a block that is free as soon as
the row ends. A CPU is short of arithmetic, so its burst is one step, in which each distinct text is computed once.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from math import ceil

import torch

from projected_grpo.model.chat import Example
from projected_grpo.model.decoder import Decoder
from projected_grpo.model.hardware import free_memory
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Policy
from projected_grpo.model.sampling.cache import Cache, Live
from projected_grpo.model.sampling.graphs import Graphs, Step
from projected_grpo.model.sampling.sampler import Draws, Sampler, Sampling

BURST = 8  # steps between two looks by the host
HALVINGS = 3  # a burst runs on all blocks, or on a half, a quarter or an eighth of them
SLOTS = 64  # the cache grows by this many
BURST_SLOTS = 512  # or, for few shapes, by the longest completion rounded up to a multiple of this
BLOCK_ROWS = 8  # at most; each row's attention spends arithmetic on the others' slots
SHARE_AT_START = 0.8  # of the free memory, for the cache; the rest is for the optimizer, the prompts' pass and logits
SHARE_NOW = 0.9  # the same, where something else has taken memory since

Prompts = Sequence[tuple[int, ...]]
Blocks = list[list[int]]  # the rows of each


class DecoderSampler(Sampler):
    def __init__(self, policy: Policy, sampling: Sampling) -> None:
        super().__init__(policy, sampling)
        device = policy.model.device
        self.in_bursts, self.graphs = device.type != "cpu", Graphs() if device.type == "cuda" else None
        # Rounding depends on the number of rows. Measured here, a resumed run gets as many as an unbroken one.
        self.free_at_start = free_memory(device)

    def decode(self, prompts: Prompts, draws: Draws, rows_at_once: int) -> None:
        groups = [list(rows) for _, rows in groupby(range(len(prompts)), prompts.__getitem__)]
        size = min(rows_at_once, *map(len, groups))
        width = 1 if self.in_bursts else ceil(size / ceil(size / BLOCK_ROWS))
        waiting = deque(rows[first : first + width] for rows in groups for first in range(0, len(rows), width))
        cache = self._cache(min(len(waiting), rows_at_once // width), width, max(map(len, prompts)))
        decoding = Decoding(self, cache, prompts, draws)
        while draws.live:
            blocks = [rows for rows in decoding.blocks if not draws.live.isdisjoint(rows)]
            blocks += [waiting.popleft() for _ in range(min(cache.blocks - len(blocks), len(waiting)))]
            decoding.advance(blocks)

    def rounded(self, slots: int) -> int:
        unit = BURST_SLOTS * ceil(self.sampling.max_new_tokens / BURST_SLOTS) if self.in_bursts else SLOTS
        return unit * ceil(slots / unit)

    def _cache(self, blocks: int, width: int, longest_prompt: int) -> Cache:
        """With as many of these blocks as memory allows."""
        policy, model = self.policy, self.policy.model
        record = self.for_update and not self.in_bursts and not policy.activation_checkpointing
        decoder = Decoder(model, {}, policy.merging(self.weights, record))
        slot_bytes = 2 * len(decoder.linears) * decoder.kv_heads * decoder.head_size * decoder.dtype.itemsize
        slots = self.rounded(longest_prompt - 1 + self.sampling.max_new_tokens * width)
        room = min(SHARE_AT_START * self.free_at_start, SHARE_NOW * free_memory(model.device))
        blocks = min(blocks, max(1, int(room / (slots * slot_bytes))))
        return Cache(decoder, model.get_output_embeddings().weight, blocks, width)


class Decoding:
    """One call of the sampler. Dimensions: B blocks, N computed rows."""

    def __init__(self, sampler: DecoderSampler, cache: Cache, prompts: Prompts, draws: Draws) -> None:
        self.sampler, self.policy, self.cache, self.prompts, self.draws = sampler, sampler.policy, cache, prompts, draws
        self.blocks: Blocks = []  # in the cache's order
        self.tensor = partial(torch.tensor, device=draws.uniform.device)
        self.step: Step = cache.step
        self.captured_shape = (0, 0)

    def advance(self, blocks: Blocks) -> None:
        """One burst for these blocks."""
        longest = self.sampler.sampling.max_new_tokens
        steps = min(BURST if self.sampler.in_bursts else 1, longest - min(map(self._age, blocks)))
        slots = max(self._start(rows) + min(self._age(rows) + steps, longest) * self.cache.width for rows in blocks)
        if slots > self.cache.slots:
            self.cache.grow(self.sampler.rounded(slots))
        self._move_in(blocks)
        if self.sampler.in_bursts:
            self._burst(steps)
        else:
            self._single_step()

    def _burst(self, steps: int) -> None:
        sizes = (ceil(self.cache.blocks / 2**halvings) for halvings in range(HALVINGS + 1))
        padding = min(size for size in sizes if size >= len(self.blocks)) - len(self.blocks)
        blocks = self.blocks + self.blocks[:1] * padding  # these run in blocks that no row holds
        rows, tokens = self.tensor(blocks), self.tensor([self._last_token(rows) for rows in blocks])  # [B, 1], [B]
        starts, ages = (self.tensor(list(map(each, blocks))) for each in (self._start, self._age))  # [B]
        if self.sampler.graphs and self.captured_shape != (len(blocks), self.cache.slots):
            self.captured_shape = len(blocks), self.cache.slots
            self.step = self.sampler.graphs.captured(self.cache.step, tokens, starts, ages)
        drawn = []
        for _ in range(steps):
            drawn.append(self.draws.draw(rows, ages, self.step(tokens, starts, ages)))
            tokens, ages = drawn[-1].tokens[:, 0], (ages + 1).clamp_(max=self.sampler.sampling.max_new_tokens - 1)
        self.draws.keep(self.blocks, drawn)

    def _single_step(self) -> None:
        live = _padded([[row for row in rows if row in self.draws.live] for rows in self.blocks])
        places = [row for rows in live for row in rows]
        by_text: dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]] = {}
        for row in dict.fromkeys(places):
            by_text.setdefault((self.prompts[row], tuple(self.draws.samples[row].ids)), []).append(row)
        if self.policy.tape:
            self.policy.tape.announce([prompt + ids for prompt, ids in by_text])
        alike = list(by_text.values())
        source_of = {row: source for source, rows in enumerate(alike) for row in rows}
        columns = [[row - block[0] for row in rows] for rows, block in zip(live, self.blocks, strict=True)]
        chosen, sources = [places.index(rows[0]) for rows in alike], [source_of[row] for row in places]
        starts, ages = (self.tensor(list(map(each, self.blocks))) for each in (self._start, self._age))  # [B]
        tokens, lengths = (self.tensor(list(map(each, alike))) for each in (self._last_token, self._age))  # [N]
        logits = self.cache.step(tokens, starts, ages, Live(*map(self.tensor, (columns, chosen, sources))))
        self.draws.keep(alike, [self.draws.draw(self.tensor(_padded(alike)), lengths, logits)])

    def _move_in(self, blocks: Blocks) -> None:
        """Lays these blocks out without a gap. A new one copies its prompt from another, or else computes it."""
        by_prompt = {self.prompts[rows[0]]: place for place, rows in enumerate(self.blocks)}
        by_row = {rows[0]: place for place, rows in enumerate(self.blocks)}
        laid_out = {by_row[rows[0]]: rows for rows in blocks if by_row.get(rows[0], len(blocks)) < len(blocks)}
        moving = [rows for rows in blocks if by_row.get(rows[0]) not in laid_out]
        sources, fresh = dict[int, int](), dict[int, tuple[int, ...]]()
        for place, rows in zip(sorted(set(range(len(blocks))) - laid_out.keys()), moving, strict=True):
            laid_out[place], prompt = rows, self.prompts[rows[0]]
            if prompt in by_prompt:
                sources[place] = by_row.get(rows[0], by_prompt[prompt])
            elif len(prompt) > 1:
                fresh[place] = prompt[:-1]
        self.blocks = [laid_out[place] for place in range(len(blocks))]
        if sources:
            self.cache.copy(sources)
        places, prompts = list(fresh), list(fresh.values())
        for batch in self.policy.micro_batches([Example(prompt, ()) for prompt in prompts]):
            packed = pack([prompts[index] for index in batch], self.policy.model.device)
            if self.policy.tape:
                self.policy.tape.announce(packed.texts())
            self.cache.prefill([places[index] for index in batch], packed)

    def _start(self, rows: list[int]) -> int:
        """The prompt's last token goes through a step, like a drawn one."""
        return len(self.prompts[rows[0]]) - 1

    def _age(self, rows: list[int]) -> int:
        return max(len(self.draws.samples[row].ids) for row in rows)

    def _last_token(self, rows: list[int]) -> int:
        return (self.draws.samples[rows[0]].ids or self.prompts[rows[0]])[-1]


def _padded(lists: list[list[int]]) -> list[list[int]]:
    """Equally long, by repeating their first rows."""
    width = max(map(len, lists))
    return [rows + rows[:1] * (width - len(rows)) for rows in lists]
