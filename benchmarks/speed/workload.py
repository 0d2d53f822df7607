"""The tokens that every side works on, and how a sampler is held to them.

Two samplers never draw the same tokens, so left alone they would do different amounts of work. Here each one
computes its logits and draws as usual, and then goes on with the next token of a fixed script.

Dimensions: T tokens, V vocabulary.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor

from projected_grpo.model.chat import Chat
from projected_grpo.model.sampling.sampler import Drawn, Draws
from projected_grpo.records import Row
from projected_grpo.train.rollouts.rollout import Origin, Rollout, centred
from projected_grpo.train.rollouts.sources import problems_of_step
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.demonstrations import answer, printed_tests, signature
from projected_grpo.worlds.run_tests.environment import posed
from projected_grpo.worlds.run_tests.problem import CodeProblem, simple_overwrite_tests

Observer = Callable[[int, int, Tensor], None]  # rollout, position, logits [V]


@dataclass(frozen=True)
class Shape:
    groups: int
    group_size: int
    prompt_tokens: int  # a shorter prompt is filled up to this
    shortest: int
    longest: int
    skew: float = 1.0  # 1 spaces the completions' lengths evenly; more makes most of them short

    @property
    def rollouts(self) -> int:
        return self.groups * self.group_size

    def length(self, group: int, member: int) -> int:
        place = 1 - (member * self.groups + group) / (self.rollouts - 1)
        return round(self.shortest + (self.longest - self.shortest) * place**self.skew)


SHAPES = {
    "reference": Shape(groups=1, group_size=8, prompt_tokens=600, shortest=48, longest=128),
    "small": Shape(groups=6, group_size=4, prompt_tokens=0, shortest=24, longest=96, skew=3.5),
    "long": Shape(groups=10, group_size=8, prompt_tokens=600, shortest=48, longest=128),
}


def wrong_solution(problem: CodeProblem) -> str:
    return f"{signature(problem)}\n    return None"


class Workload:
    """One step's rollouts. A group's completions differ from their first token on, so only the prompt is shared."""

    def __init__(self, shape: Shape, chat: Chat, seed: int) -> None:
        self.shape, self.chat, self._random = shape, chat, random.Random(seed)
        source = sorted(builtin_problems("train"), key=lambda problem: len(problem.reference))  # so that answers fit
        self._words = [word for p in source for word in p.messages[-1]["content"].split() if word.isalpha()]
        self.problems = [self._filled(problem) for problem in source[: shape.groups]]
        in_order = problems_of_step(self.problems, seed, 0, shape.groups)  # as the loop's step 0 meets them
        self.asked = [problem for problem in in_order for _ in range(shape.group_size)]
        self.prompts = [chat.prompt(simple_overwrite_tests(problem)) for problem in self.asked]
        self.completions = [
            self._completion(problem, *divmod(index, shape.group_size)) for index, problem in enumerate(self.asked)
        ]

    def rows(self) -> list[Row]:
        """With made-up rewards that leave no advantage at zero."""
        in_group = centred([3.5 * (member % 2) for member in range(self.shape.group_size)])
        return [
            Row(
                sample_id=index,
                src_pool="student",
                prompt_ids=list(prompt),
                completion_ids=completion,
                advantage=in_group[index % self.shape.group_size],
            )
            for index, (prompt, completion) in enumerate(zip(self.prompts, self.completions, strict=True))
        ]

    def rollouts(self, temperature: float) -> list[Rollout]:
        """The same, as the loop holds them."""
        origin = Origin("student", temperature)
        return [
            Rollout(posed(problem), "", ids, origin=origin, prompt_ids=prompt, advantage=row.advantage or 0.0)
            for problem, prompt, ids, row in zip(self.asked, self.prompts, self.completions, self.rows(), strict=True)
        ]

    def tokens(self) -> dict[str, int]:
        return {
            "rollouts": self.shape.rollouts,
            "prompt_tokens": sum(map(len, self.prompts)),
            "completion_tokens": sum(map(len, self.completions)),
        }

    def _filled(self, problem: CodeProblem) -> CodeProblem:
        *earlier, last = problem.messages
        while (missing := self.shape.prompt_tokens - len(self.chat.prompt(simple_overwrite_tests(problem)))) > 0:
            words = self._random.choices(self._words, k=1 + missing // 8)
            last = {**last, "content": " ".join([*words, last["content"]])}
            problem = replace(problem, messages=[*earlier, last])
        return problem

    def _completion(self, problem: CodeProblem, group: int, member: int) -> list[int]:
        """A letter of its own, an answer and some words, cut to length. Answers differ, so that rewards do."""
        solution = problem.reference if member % 4 in (0, 3) else wrong_solution(problem)
        code = answer(solution, printed_tests(problem) if member % 2 else None)
        length = self.shape.length(group, member)
        text = f"{chr(ord('A') + member)}\n{code}\n" + " ".join(self._random.choices(self._words, k=length))
        ids = self.chat.example(problem.messages, text).completion
        return [*ids[: length - 1], ids[-1]]


@contextmanager
def scripted(completions: list[list[int]], observe: Observer | None = None) -> Iterator[None]:
    """Holds our sampler to `completions`, which it must ask for in one call."""
    script, draw = pad_sequence(list(map(torch.tensor, completions)), batch_first=True), Draws.draw  # [rollouts, T]

    def follow(draws: Draws, rows: Tensor, lengths: Tensor, logits: Tensor) -> Drawn:
        nonlocal script
        script, (_, logprobs) = script.to(logits.device), draw(draws, rows, lengths, logits)
        if observe:
            for alike, position, each in zip(rows.tolist(), lengths.tolist(), logits, strict=True):
                for row in alike:
                    if position < len(completions[row]) and (row, position) not in seen:  # padding comes later
                        seen.add((row, position))
                        observe(row, position, each)
        return Drawn(script[rows, lengths[:, None].clamp(max=script.shape[1] - 1)], logprobs)

    seen: set[tuple[int, int]] = set()
    with patch.object(Draws, "draw", follow):
        yield


class Script(LogitsProcessor):
    """Holds one call of transformers' `generate` to `completions`."""

    def __init__(self, completions: list[list[int]], observe: Observer | None = None) -> None:
        self.completions, self.observe, self.position = completions, observe, 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        for row, ids in enumerate(self.completions):
            if self.observe and self.position < len(ids):
                self.observe(row, self.position, scores[row])
        wanted = input_ids.new_tensor([[ids[min(self.position, len(ids) - 1)]] for ids in self.completions])
        self.position += 1
        return scores.scatter_(1, wanted, torch.finfo(torch.float16).max)
