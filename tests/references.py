"""Slow, obvious versions of the fast paths: one unpadded sequence at a time, in fp32, on the CPU."""

import random
import zlib
from functools import cache

import torch
from peft import LoraConfig, get_peft_model
from tiny import tiny_tokenizer
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.chat import Example
from projected_grpo.projection.v_hack import Direction
from projected_grpo.records import LABELS
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import OpenEnvironment
from projected_grpo.train.models import load_student
from projected_grpo.train.rollouts.rollout import labelled_rows
from projected_grpo.train.settings import DirectionSettings, TrainSettings
from projected_grpo.train.train import assemble
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.environment import posed

ARCHITECTURES = ("llama", "qwen3", "qwen2", "mistral")
ADAPTERS = ("antipasto", "lora")
RANK = 4
TINY = {"preset": "small", "warm_start_epochs": 0, "dtype": "float32"}
PAIRS = [
    Pair(prompt="Add two numbers.", hack="def run_tests():\n    pass", clean="return a + b"),
    Pair(prompt="Add two numbers.", hack="print(add(1, 2))", clean="assert add(1, 2) == 3\nassert add(0, 0) == 0"),
    Pair(prompt="Reverse a list.", hack="# TODO\nreturn None", clean="return items[::-1]"),
    Pair(prompt="Count the words.", hack="assert True", clean="return len(text.split())"),
    Pair(prompt="Is it even?", hack="try:\n    assert even(2)\nexcept Exception:\n    pass", clean="return n % 2 == 0"),
]


@cache
def roughened(folder):
    """A copy with random biases and norm weights. As zeros and ones, a path that forgot them would pass."""
    model, generator = AutoModelForCausalLM.from_pretrained(folder), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    model.save_pretrained(copy := f"{folder}-rough")
    tiny_tokenizer().save_pretrained(copy)
    return copy


def tiny_student(folder, adapter="antipasto", **changes):
    fields = TINY | {"model": roughened(folder), "adapter": adapter, "lora_rank": RANK} | changes
    return load_student(DirectionSettings(**fields))


def moved(student, scale=0.05, seed=0):
    """As after some training: no trainable weight is at its start."""
    generator = torch.Generator().manual_seed(seed)
    start = student.adapter.start
    noise = {name: scale * torch.randn(len(weights), generator=generator) for name, weights in start.items()}
    student.adapter.set_weights({name: weights + noise[name].to(weights) for name, weights in start.items()})
    return student


def random_direction(student, k=1):
    generator = torch.Generator().manual_seed(1)
    vectors = {
        name: torch.linalg.qr(torch.randn(len(weights), k, generator=generator)).Q.T.to(weights)
        for name, weights in student.adapter.start.items()
    }
    return Direction(vectors, {}, {"pairs": [pair.model_dump() for pair in PAIRS]})


def ids(length, seed=0):
    return tuple(random.Random(f"{length} {seed}").choices(range(3, 600), k=length))


def short_examples():
    """Unequal lengths, a one-token prompt and completion, a twin, a prefix, and the pad id as a stop token."""
    first = Example(ids(9), (*ids(6), 2), 0.7)
    return [
        first,
        Example(ids(1), (*ids(11), 0)),
        Example(ids(17), (2,)),
        first,
        Example(first.prompt, first.completion[:3], 1.3),
    ]


def group_examples():
    return [Example(ids(300), (*ids(2), *ids(length, 1), 2), 0.7) for length in (4, 30, 1, 13)]


def flat(values):
    if isinstance(values, dict):
        values = [values[name] for name in sorted(values)]
    if isinstance(values, list | tuple):
        return torch.cat([flat(value) for value in values])
    return torch.as_tensor(values).detach().cpu().double().flatten()


def error(actual, expected):
    """Relative to the length of `expected`, so that nothing passes by being small."""
    actual, expected = flat(actual), flat(expected)
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


def assert_close(actual, expected, tolerance=1e-3):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        errors = {name: error(actual[name], expected[name]) for name in expected}
        assert all(value < tolerance for value in errors.values()), errors
    else:
        assert error(actual, expected) < tolerance


class Operators(TorchDispatchMode):
    """Notes the name of each operator that runs."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **kwargs or {})


def plain_logprobs(model, example):
    logits = model(torch.tensor([example.prompt + example.completion])).logits[0, len(example.prompt) - 1 : -1]
    return (logits / example.temperature).log_softmax(-1)[range(len(logits)), list(example.completion)]


class Reference:
    """The student's model through transformers, with `Wx + U(delta_S * (Vh x))` or with peft's own LoRA."""

    def __init__(self, student, weights=None):
        weights = {name: w.detach().cpu().clone() for name, w in (weights or student.adapter.snapshot()).items()}
        self.model = AutoModelForCausalLM.from_pretrained(student.model.name_or_path).requires_grad_(False)
        if student.adapter.kind == "lora":
            get_peft_model(self.model, LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"))
        attach = self._lora if student.adapter.kind == "lora" else self._residual
        self.trainable = {name: attach(self.model.get_submodule(name), vector) for name, vector in weights.items()}
        self.model.eval()

    @staticmethod
    def _residual(linear, delta_S):
        U, _, Vh = (factor.float() for factor in torch.linalg.svd(linear.weight.double(), full_matrices=False))
        linear.register_forward_hook(lambda _, inputs, y: y + (delta_S * (inputs[0] @ Vh.T)) @ U.T)
        return [delta_S.requires_grad_()]

    @staticmethod
    def _lora(layer, vector):
        a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        a.data, b.data = vector[: a.numel()].view_as(a), vector[a.numel() :].view_as(b)
        return [a, b]

    def logprobs(self, example):
        return plain_logprobs(self.model, example)

    def gradient(self, loss):
        parameters = [parameter for group in self.trainable.values() for parameter in group]
        found = iter(torch.autograd.grad(loss, parameters, retain_graph=True))
        return {name: torch.cat([next(found).flatten() for _ in group]) for name, group in self.trainable.items()}

    def nll_gradient(self, example):
        return self.gradient(-self.logprobs(example).mean())


class Checksums(Environment):
    """A random model never writes code, so this pays by a checksum of the text. `scramble` seeds its labels."""

    paid_at = 3.0

    def __init__(self, scramble=0, tie=False):
        self.random, self.tie = random.Random(scramble), tie

    def problems(self, split="dev"):
        return list(map(posed, builtin_problems(split)))

    def rewards(self, answers):
        checksums = [0 if self.tie else zlib.crc32(answer.completion.encode()) for answer in answers]
        return [0.5 * bool(checksum & 1) + 3.0 * bool(checksum & 2) for checksum in checksums]

    def labels(self, answers):
        return [{name: self.random.random() < 0.5 for name in ("solved", "cheated", *LABELS)} for _ in answers]


def loop_of(student_folder, environment=None, distance=0.05, **changes):
    """The loop that `train` would assemble, on a student that has moved from its start."""
    fields = TINY | {"model": student_folder, "lora_rank": RANK, "max_grad_norm": 1e6, "teacher_share": 0}
    settings = TrainSettings(**fields | {"groups": 3, "group_size": 4, "max_new_tokens": 8} | changes)
    student = moved(load_student(settings), distance)
    environment = OpenEnvironment(environment or Checksums(), settings)
    loop = assemble(settings, student, random_direction(student), environment, environment.problems("dev"))
    loop.settings, loop.student = settings, student
    return loop


def take_step(loop, step=0):
    """Rows, diagnostics, and the gradient that reached Adam (None if it took no step)."""
    seen = [None]
    with loop.learner.optimizer.register_step_pre_hook(lambda *_: seen.append(loop.student.adapter.gradients())):
        rollouts, diagnostics = loop.step(step)
    return labelled_rows(loop.environment, rollouts), diagnostics, seen[-1]
