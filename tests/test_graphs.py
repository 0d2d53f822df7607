"""Capturing and replaying the decoding step, on a stand-in for CUDA's graphs.

The stand-in keeps their rules: a capture computes nothing and allows no read by the host, and a replay repeats the
captured operators on the captured tensors, with no Python between them. It shows nothing of streams or kernels.
"""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from references import ADAPTERS, ids, moved, tiny_student
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from projected_grpo.model.sampling import decoding
from projected_grpo.model.sampling.cache import Cache
from projected_grpo.model.sampling.graphs import Graphs
from projected_grpo.model.sampling.sampler import Sampling

PROMPTS = [ids(20)] * 5 + [ids(1)] * 2 + [ids(30)] * 5


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in ("item", "is_nonzero", "_local_scalar_dense", "nonzero"):
            raise RuntimeError("operation not permitted when stream is capturing\nmore advice")
        is_writing = function._schema.is_mutable
        result = args[0] if is_writing else function(*args, **kwargs or {})
        given = {each.untyped_storage().data_ptr() for each in tree_leaves(args) if torch.is_tensor(each)}
        new = [each for each in tree_leaves(result) if each.untyped_storage().data_ptr() not in given]
        if is_writing or new:  # a view launches nothing
            self.calls.append((function, args, kwargs or {}, new))
        return result

    def replay(self):
        Graph.replays += 1
        for function, args, kwargs, outputs in self.calls:
            for output, result in zip(outputs, tree_leaves(function(*args, **kwargs)), strict=False):
                output.copy_(result)


@contextmanager
def capture(graph, stream, capture_error_mode):
    with graph:
        yield
    for *_, outputs in graph.calls:
        for output in outputs:
            output.zero_()


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    parts = {"CUDAGraph": Graph, "graph": capture, "Stream": Mock, "current_stream": Mock, "stream": nullcontext}
    for name, part in parts.items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)  # its tensors have no address
    monkeypatch.setattr(decoding, "BURST_SLOTS", 8)  # so that the cache moves
    monkeypatch.setattr(Graph, "replays", 0)


def sampled(student, graphs):
    student.chat.stop_ids |= set(range(3, 30))
    sampler = decoding.DecoderSampler(student, Sampling(24, 0.7))
    sampler.in_bursts, sampler.graphs = True, graphs
    return sampler.sample(PROMPTS, [(row,) for row in range(len(PROMPTS))], rows_at_once=4)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_replays_give_the_plain_rollouts_as_shapes_and_weights_change(tiny_model, adapter, capsys):
    student, graphs = tiny_student(tiny_model("qwen3"), adapter, device="cpu"), Graphs()
    for seed in (0, 1):
        assert sampled(moved(student, seed=seed), graphs) == sampled(student, None)
    assert Graph.replays > 2 * 24 and "CUDA graphs" not in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "words"), [("lost kernel", "other logits"), ("host read", "not permitted")])
def test_a_bad_graph_gives_one_notice_and_the_plain_rollouts(tiny_model, monkeypatch, capsys, fault, words):
    student, graphs = moved(tiny_student(tiny_model(), device="cpu")), Graphs()
    expected, step, replay = sampled(student, None), Cache.step, Graph.replay
    if fault == "lost kernel":
        monkeypatch.setattr(Graph, "replay", lambda graph: (graph.calls.pop(-2), replay(graph)))
    else:
        monkeypatch.setattr(Cache, "step", lambda cache, *given: (given[0][0].item(), step(cache, *given))[1])
    assert sampled(student, graphs) == sampled(student, graphs) == expected
    [line] = [line for line in capsys.readouterr().err.splitlines() if "without CUDA graphs" in line]
    assert words in line and Graph.replays <= 1


def test_the_cache_is_freed_for_the_update_without_the_garbage_collector(tiny_model, monkeypatch):
    student, graphs, parts, grow = tiny_student(tiny_model(), device="cpu"), Graphs(), [], Cache.grow
    monkeypatch.setattr(
        Cache, "grow", lambda cache, slots: (grow(cache, slots), parts.append(weakref.ref(cache.parts[0])))
    )
    gc.disable()
    try:
        sampled(student, graphs)
        assert len(parts) > 1 and all(part() is None for part in parts)
    finally:
        gc.enable()
