"""The forward pass of Llama and Qwen models over packed tokens, on the weights that transformers loaded.

It differs from transformers' own in attention alone: nothing is padded, a shared prefix is computed once, and the
query heads are folded onto their key-value head, so that keys and values are never repeated.

Dimensions: N tokens, K keys, D hidden size, H key-value heads, G query heads for each, E head size.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from projected_grpo.model.frozen import Linear, frozen_linear
from projected_grpo.model.packing import Packed

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # layer, q [N, H*G, E], k and v [N, H, E] -> [N, H*G*E]

_LINEARS = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """Plain products: on a CPU they beat the fused kernel severalfold, and they allow forward-mode derivatives."""
    return torch.bmm(q, k.mT).add_(mask).softmax(-1).bmm(v)


def by_head(inner: Attention) -> Attention:
    """Adapts a function of q [H, N*G, E], and k and v [H, N, E], whose result is like q."""

    def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q = rearrange(q, "n (h g) e -> h (n g) e", h=k.shape[1])
        mixed = inner(layer, q, _heads_first(k), _heads_first(v))
        return rearrange(mixed, "h (n g) e -> n (h g e)", n=len(k))

    return attention


class Decoder:
    def __init__(self, model: PreTrainedModel, adapted: dict[str, Linear]) -> None:
        self.trunk: Any = model.model
        self.dtype = self.trunk.embed_tokens.weight.dtype
        self.kv_heads = model.config.num_key_value_heads
        self.group = model.config.num_attention_heads // self.kv_heads
        self.linears = [
            [adapted.get(f"model.layers.{index}.{name}") or _plain(layer.get_submodule(name)) for name in _LINEARS]
            for index, layer in enumerate(self.trunk.layers)
        ]

    def mask(self, visible: Tensor) -> Tensor:
        """Boolean [N, K] to additive [N*G, K]."""
        return repeat(torch.where(visible, 0.0, -torch.inf).to(self.dtype), "n k -> (n g) k", g=self.group)

    def packed_attention(self, packed: Packed) -> Attention:
        # Small blocks skip most of what is masked and stay in a CPU's cache; a GPU prefers fewer calls.
        size = 64 if packed.tokens.is_cpu else 1024
        keys, visible = zip(*packed.blocks(size), strict=True)
        masks, counts, gather = list(map(self.mask, visible)), list(map(len, keys)), torch.cat(keys)

        @by_head
        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            ks, vs = k.index_select(1, gather).split(counts, 1), v.index_select(1, gather).split(counts, 1)
            return torch.cat(list(map(attend, q.split(size * self.group, 1), ks, vs, masks)), 1)

        return attention

    def prefill(self, packed: Packed, recompute: bool = False) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The hidden states, and each layer's keys and values [H, N, E]."""
        attention, cache = self.packed_attention(packed), dict[int, tuple[Tensor, Tensor]]()

        def keeping(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            cache.setdefault(layer, (_heads_first(k), _heads_first(v)))  # a recomputed layer comes again
            return attention(layer, q, k, v)

        return self.hidden(packed.tokens, packed.positions, keeping, recompute), list(cache.values())

    def hidden(self, tokens: Tensor, positions: Tensor, attention: Attention, recompute: bool = False) -> Tensor:
        """[N] -> [N, D], after the last norm."""
        [x] = deque(self.layer_outputs(tokens, positions, attention, recompute), maxlen=1)
        return _norm(self.trunk.norm, x)

    def layer_outputs(
        self, tokens: Tensor, positions: Tensor, attention: Attention, recompute: bool = False
    ) -> Iterator[Tensor]:
        """[N, D] after each layer. A layer runs only when it is asked for."""
        x = self.trunk.embed_tokens(tokens)
        cos, sin = (table[0, :, None] for table in self.trunk.rotary_emb(x, positions[None]))  # [N, 1, E]
        half = sin.shape[-1] // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        for index in range(len(self.linears)):
            layer = partial(self._layer, index, cos, sin, attention)
            x = checkpoint(layer, x, use_reentrant=False) if recompute and torch.is_grad_enabled() else layer(x)
            yield x

    def _layer(self, index: int, cos: Tensor, sin: Tensor, attention: Attention, x: Tensor) -> Tensor:
        layer, (to_q, to_k, to_v, to_out, gate, up, down) = self.trunk.layers[index], self.linears[index]
        head_size, block = cos.shape[-1], layer.self_attn
        normed = _norm(layer.input_layernorm, x)
        q, k, v = (rearrange(linear(normed), "n (h e) -> n h e", e=head_size) for linear in (to_q, to_k, to_v))
        if hasattr(block, "q_norm"):
            q, k = _norm(block.q_norm, q), _norm(block.k_norm, k)
        q, k = (torch.addcmul(part * cos, part.roll(head_size // 2, -1), sin) for part in (q, k))
        x = x + to_out(attention(index, q * block.scaling, k, v))
        normed = _norm(layer.post_attention_layernorm, x)
        return x + down(F.silu(gate(normed)) * up(normed))


def _heads_first(x: Tensor) -> Tensor:
    return rearrange(x, "n h e -> h n e")


def _plain(module: nn.Linear) -> Linear:
    return frozen_linear(module.weight, module.bias)


def _norm(module: Any, x: Tensor) -> Tensor:
    if torch.is_inference_mode_enabled():
        return F.rms_norm(x, x.shape[-1:], module.weight.to(x.dtype), module.variance_epsilon)
    # In fp32 by hand: CUDA's fused kernel would give a bf16 input an fp32 forward-mode derivative.
    return F.rms_norm(x.float(), x.shape[-1:], module.weight.float(), module.variance_epsilon).to(x.dtype)
