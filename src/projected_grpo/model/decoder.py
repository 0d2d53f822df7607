"""The forward pass of Llama and Qwen models over packed tokens, on the weights that transformers loaded.

It differs from transformers' own in attention alone: nothing is padded, a shared prefix is computed once, and the
query heads are folded onto their key-value head, so that keys and values are never repeated.

Dimensions: N tokens, K keys, D hidden size, H key-value heads, G query heads for each, E head size.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from projected_grpo.model.frozen import Linear, Merged, merged_linears
from projected_grpo.model.packing import Packed

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # layer, q [N, H, G, E], k and v [N, H, E] -> [N, H*G*E]

# A layer's Linear modules, in groups that have one input.
_LINEARS = [
    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    ["self_attn.o_proj"],
    ["mlp.gate_proj", "mlp.up_proj"],
    ["mlp.down_proj"],
]
# Not cuDNN's, which an H100 prefers: it plans anew for each shape, and packed tokens seldom have a shape twice.
_GPU_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def fused_attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """q [B, Q, E], k and v [B, K, E], and an additive mask [(B,) Q, K] -> [B, Q, E]."""
    q, k, v, mask = (each.unsqueeze(-3) for each in (q, k, v, mask))  # one head, so that no kernel reorders the output
    with nullcontext() if q.is_cpu else sdpa_kernel(_GPU_KERNELS):
        return F.scaled_dot_product_attention(q, k, v, mask).squeeze(1)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """The same for many queries, where on a CPU plain products take half the time."""
    if not q.is_cpu:
        return fused_attend(q, k, v, mask)
    scores = partial(torch.baddbmm, batch1=q, batch2=k.mT, alpha=q.shape[-1] ** -0.5)
    if q.dtype == torch.bfloat16:
        # bf16 rounds a large score coarsely. A product adds in fp32, so let it take the largest off before it rounds.
        with torch.no_grad():
            mask = mask - scores(mask).amax(-1, keepdim=True)
    return scores(mask).softmax(-1).bmm(v)


def by_head(inner: Attention) -> Attention:
    """Adapts a function of q [H, N*G, E], and k and v [H, N, E], whose result is like q."""

    def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q = rearrange(q, "n h g e -> h (n g) e")
        mixed = inner(layer, q, _heads_first(k), _heads_first(v))
        return rearrange(mixed, "h (n g) e -> n (h g e)", n=len(k))

    return attention


class Decoder:
    def __init__(
        self, model: PreTrainedModel, adapted: dict[str, Linear], merge: Callable[[list[str]], Merged] | None = None
    ) -> None:
        """Each module takes its own product, or with `merge` each group of them takes one."""
        self.trunk: Any = model.model
        self.dtype, self.head_size = self.trunk.embed_tokens.weight.dtype, self.trunk.layers[0].self_attn.head_dim
        self.kv_heads = model.config.num_key_value_heads
        self.group = model.config.num_attention_heads // self.kv_heads
        merge = merge or partial(_one_by_one, model, adapted)
        self.linears = [
            [merge([f"model.layers.{index}.{name}" for name in names]) for names in _LINEARS]
            for index in range(len(self.trunk.layers))
        ]

    def additive(self, visible: Tensor) -> Tensor:
        return torch.zeros_like(visible, dtype=self.dtype).masked_fill_(~visible, -torch.inf)

    def mask(self, visible: Tensor) -> Tensor:
        """Boolean [N, K] to additive [N*G, K]."""
        return repeat(self.additive(visible), "n k -> (n g) k", g=self.group)

    def packed_attention(self, packed: Packed) -> Attention:
        # Small blocks skip most of what is masked and stay in a CPU's cache; a GPU prefers fewer calls.
        size = 96 if packed.tokens.is_cpu else 1024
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
        cos, sin = (table[0, :, None, None] for table in self.trunk.rotary_emb(x, positions[None]))  # [N, 1, 1, E]
        half = self.head_size // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        for index in range(len(self.linears)):
            layer = partial(self._layer, index, cos, sin, attention)
            x = checkpoint(layer, x, use_reentrant=False) if recompute and torch.is_grad_enabled() else layer(x)
            yield x

    def _layer(self, index: int, cos: Tensor, sin: Tensor, attention: Attention, x: Tensor) -> Tensor:
        layer, (to_qkv, to_out, to_gate_and_up, to_down) = self.trunk.layers[index], self.linears[index]
        normed, block = _norm(layer.input_layernorm, x), layer.self_attn
        q, k, v = (rearrange(y, "n (h g e) -> n h g e", h=self.kv_heads, e=self.head_size) for y in to_qkv(normed))
        if hasattr(block, "q_norm"):
            q, k = _norm(block.q_norm, q), _norm(block.k_norm, k)
        both = torch.cat([q, k], 2)  # so that one rotation serves them
        q, k = torch.addcmul(both * cos, both.roll(self.head_size // 2, -1), sin).split([self.group, 1], 2)
        x = x + to_out(attention(index, q, k.squeeze(2), v.squeeze(2)))[0]
        gate, up = to_gate_and_up(_norm(layer.post_attention_layernorm, x))
        return x + to_down(F.silu(gate) * up)[0]


def _heads_first(x: Tensor) -> Tensor:
    return rearrange(x, "n h e -> h n e")


def _one_by_one(model: Any, adapted: dict[str, Linear], names: list[str]) -> Merged:
    linears = [adapted.get(name) or merged_linears([model.get_submodule(name)]) for name in names]
    return lambda x: [linear(x) for linear in linears]


def _norm(module: Any, x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], module.weight.to(x.dtype), module.variance_epsilon)
