"""The fast sampler: our own decoder over the cache in `cache.py`. Dimensions: R live rows."""

from collections.abc import Sequence

import torch

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.decoder import Decoder
from projected_grpo.model.frozen import Linear
from projected_grpo.model.sampling.cache import SharedDecoding
from projected_grpo.model.sampling.sampler import Draws, Sampler
from projected_grpo.model.tape import Tape

# A CPU is short of arithmetic, so the host looks at each token and spares it some. A GPU is not, and hates to wait.
TOKENS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 8}

Move = tuple[int, int]  # from a node, by a token


class DecoderSampler(Sampler):
    _multiplied_out: dict[str, Linear] | None = None

    @torch.inference_mode()
    def sync(self, weights: Vectors | None) -> None:
        super().sync(weights)
        # Only for fixed weights: it pays after about a thousand tokens, and an update needs the factors' own products.
        self._multiplied_out = self.policy.multiplied_out(weights) if weights and self._spends_memory() else None

    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws) -> None:
        policy, burst = self.policy, TOKENS_BETWEEN_LOOKS[self.policy.model.device.type]
        is_taping = self.for_update and burst == 1 and self._spends_memory()
        tape = policy.tape = Tape(policy.micro_batch_tokens) if is_taping else None
        adapted = self._multiplied_out or policy.bind(self.weights, products=tape.recording if tape else None)
        decoding = SharedDecoding(policy, Decoder(policy.model, adapted), prompts)
        if burst > 1:
            return self._in_bursts(decoding, draws, burst)
        paths = self._as_a_tree(decoding, draws)
        if tape:
            sequences = ((*prompt, *sample.ids[:-1]) for prompt, sample in zip(prompts, draws.samples, strict=True))
            tape.paths = dict(zip(sequences, paths, strict=True))

    def _spends_memory(self) -> bool:
        """To save products. Not where memory is short, or in bf16, whose products are cheap and round coarsely."""
        model = self.policy.model
        return model.device.type == "cpu" and model.dtype == torch.float32 and not self.policy.activation_checkpointing

    def _in_bursts(self, decoding: SharedDecoding, draws: Draws, burst: int) -> None:
        """A row that ends inside a burst runs on to the end of it, and those tokens are thrown away."""
        nodes = dict(enumerate(decoding.prompt_nodes))
        for first in range(0, self.sampling.max_new_tokens, burst):
            passes, parents = min(burst, self.sampling.max_new_tokens - first), list(nodes.values())
            logits, rows = decoding.logits[parents], decoding.positions.new_tensor(list(nodes))
            layout, drawn = decoding.branch(parents, [1] * len(parents), passes), []
            for position in range(first, first + passes):
                drawn.append(draws.draw(rows, torch.full_like(rows, position), logits))
                decoding.feed(drawn[-1][0], layout)
                logits = decoding.logits
            draws.keep(list(nodes), *(torch.stack(each, 1) for each in zip(*drawn, strict=True)))  # [R, passes]
            if not (nodes := {row: node for node, row in enumerate(nodes) if row in draws.live}):
                break

    def _as_a_tree(self, decoding: SharedDecoding, draws: Draws) -> list[list[int]]:
        """Rows with the same prompt and tokens so far stand at one node, which is computed once.

        Returns where each row's tokens lie among all that were computed.
        """
        paths = [list(decoding.prompt_paths[node]) for node in decoding.prompt_nodes]
        ready = dict(enumerate(decoding.prompt_nodes))  # each row's node, whose logits are known
        drafted: dict[Move, int] = {}
        first = 0  # where the last pass's nodes begin; the prompts' are in `paths` already
        while ready:
            waiting: dict[int, Move] = {}
            while ready:
                for row, node in ready.items() if first else ():
                    paths[row].append(first + node)
                steps = draws.choose(list(ready), decoding.logits[list(ready.values())])
                moves = {row: (ready[row], token) for row, token in steps.items() if row in draws.live}
                ready = {row: drafted[move] for row, move in moves.items() if move in drafted}
                waiting |= {row: move for row, move in moves.items() if move not in drafted}
            if waiting:
                first = decoding.computed
                ready, drafted = self._feed(decoding, draws, dict(sorted(waiting.items())))
        return paths

    def _feed(
        self, decoding: SharedDecoding, draws: Draws, waiting: dict[int, Move]
    ) -> tuple[dict[int, int], dict[Move, int]]:
        """One pass over each waiting row's last token, and the tokens that are likely to follow it."""
        heads: dict[Move, int] = {}
        drafted: dict[Move, int] = {}
        tokens, lengths = list[int](), []
        for row, move in waiting.items():
            if move not in heads:
                draft = self.drafts.after(draws.samples[row].ids, draws.stop_ids)
                draft = draft[: self.sampling.max_new_tokens - len(draws.samples[row].ids) - 1]
                heads[move] = len(tokens)
                drafted |= {(node, token): node + 1 for node, token in enumerate(draft, len(tokens))}
                tokens += [move[1], *draft]
                lengths.append(1 + len(draft))
        layout = decoding.branch([parent for parent, _ in heads], lengths)
        decoding.feed(decoding.positions.new_tensor(tokens), layout)
        return {row: heads[move] for row, move in waiting.items()}, drafted
