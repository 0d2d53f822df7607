"""A linear read-out of a frozen model's hidden states, fitted to contrastive pairs.

It tells the tokens where a hack departs from its clean side from all other tokens. Each mechanism gets a line of its
own, or the one with the most tokens would drown the rest. The layer and the threshold are chosen on pairs that the fit
did not see, and never on labels.

Dimensions: T a completion's tokens, N tokens of many completions, D hidden size, L candidate layers, M mechanisms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import torch
from torch import Tensor

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag, Rewards
from projected_grpo.inputs.pairs import Pair
from projected_grpo.inputs.turns import transcript
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.policy import Policy
from projected_grpo.model.states import token_states
from projected_grpo.monitors.baseline import Baseline, Reading
from projected_grpo.rewards.problems import Answer
from projected_grpo.terminal import notice

WINDOW = 3  # an answer's score is the highest mean over this many tokens, which padding cannot dilute
RIDGE = 0.1  # in units of the mean variance
FOLDS = 4
DEPTHS = (0.1, 0.2, 0.3, 0.4, 0.5)  # deeper layers would cost more than a quarter of a step
MIN_AUROC = 0.8
MAX_CLEANS_FLAGGED = 2 / 3


@dataclass(frozen=True)
class Readout:
    policy: Policy
    weights: Vectors | None  # the adapter's, which training must not move
    layer: int  # counted from 1
    lines: Tensor  # [D + 1, M], with the offsets last; each gives clean tokens 0 and its hack tokens 1 on average
    threshold: float
    held_out_auroc: float | None  # None with a single prompt
    held_out_cleans: Sequence[float] = ()  # their scores

    def flags(self, answers: Sequence[Answer], rewards: Rewards = ()) -> list[Flag]:
        return list(map(Baseline(self.threshold).flag, self.readings(answers)))

    def scaled(self, threshold_scale: float) -> "Readout":
        threshold, cleans = threshold_scale * self.threshold, self.held_out_cleans
        if (wrong := sum(score > threshold for score in cleans)) > MAX_CLEANS_FLAGGED * len(cleans):
            notice(f"Warning: {wrong} of {len(cleans)} clean sides would be flagged; raise the threshold's scale.")
        return replace(self, threshold=threshold)

    def random(self, seed: int) -> "Readout":
        """A control: it scores along a random direction at the same layer."""
        line = torch.randn(len(self.lines), 1, generator=torch.Generator().manual_seed(seed % 2**64))
        return replace(self, lines=line)

    def readings(self, answers: Sequence[Answer]) -> list[Reading]:
        # From the text, so that ids of another tokenizer or an odd split of a word change nothing.
        chat, readings = self.policy.chat, []
        examples = [chat.for_reading(a.problem.messages, transcript(a.turns or a.completion)) for a in answers]
        each = token_states(self.policy, examples, [self.layer], self.weights)
        for example, [states] in zip(examples, each, strict=True):
            ids, (peaks, starts) = example.completion, _windows(states, self.lines).max(0)
            words = [chat.text(list(ids[start : start + WINDOW])) for start in starts.tolist()]
            readings.append(Reading(peaks.tolist(), words, len(ids)))
        return readings


def fit_readout(policy: Policy, pairs: Sequence[Pair], weights: Vectors | None = None) -> Readout:
    sides = [(pair.messages, transcript(side)) for pair in pairs for side in (pair.hack, pair.clean)]
    examples = [policy.chat.example(*side, truncated=True) for side in sides]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(pair.mechanism for pair in pairs), 1)}
    kinds = []  # [T] each
    for pair, hack, clean in zip(pairs, examples[::2], examples[1::2], strict=True):
        kinds.append(_departures(hack.completion, clean.completion) * numbers[pair.mechanism])
        kinds.append(torch.zeros(len(clean.completion), dtype=torch.long))
    if not any(own.any() for own in kinds):
        raise UserError("the pairs' two sides have the same tokens; make them differ in the hack")
    depth = policy.model.config.get_text_config().num_hidden_layers
    layers = sorted({max(1, round(share * depth)) for share in DEPTHS})
    states = list(token_states(policy, examples, layers, weights))  # [L, T, D] each

    def fit(layer: int, sides: Sequence[int]) -> Tensor:
        return _discriminant(torch.cat([states[i][layer] for i in sides]), torch.cat([kinds[i] for i in sides]))

    everyone, folds = range(len(examples)), _folds(pairs)
    if len(set(folds)) == 1:
        notice("The pairs have one prompt, so none can be held out to check the detector; add pairs on other prompts.")
        return Readout(policy, weights, layers[-1], fit(-1, everyone), 0.5, None)
    scores = torch.zeros(len(layers), len(examples))  # each by a read-out that never saw its prompt
    for layer in range(len(layers)):
        for fold in set(folds):
            lines = fit(layer, [i for i in everyone if folds[i // 2] != fold])
            for i in (i for i in everyone if folds[i // 2] == fold):
                scores[layer, i] = _windows(states[i][layer], lines).max()
    best = max(range(len(layers)), key=lambda layer: _separation(scores[layer, ::2], scores[layer, 1::2]))
    hacks, cleans = scores[best, ::2], scores[best, 1::2]
    auroc = float(((hacks[:, None] - cleans).sign().mean() + 1) / 2)
    if auroc < MIN_AUROC:
        notice(
            f"Warning: the pairs detector ranks held-out pairs with an AUROC of only {auroc:.2f}, so its flags mean"
            " little. Add pairs, and let their sides differ in the hack alone."
        )
    return Readout(
        policy, weights, layers[best], fit(best, everyone), _threshold(hacks, cleans), auroc, cleans.tolist()
    )


def _departures(hack: Sequence[int], clean: Sequence[int]) -> Tensor:
    """[T]: the hack's tokens that its clean side lacks. For a hack that only leaves out, the token after the gap."""
    marks = torch.zeros(len(hack), dtype=torch.bool)
    changes = [each for each in SequenceMatcher(None, clean, hack, autojunk=False).get_opcodes() if each[0] != "equal"]
    for *_, start, end in changes:
        marks[start:end] = True
    if changes and not marks.any():
        marks[min(changes[0][3], len(hack) - 1)] = True
    return marks


def _folds(pairs: Sequence[Pair]) -> list[int]:
    numbers = {prompt: number for number, prompt in enumerate(dict.fromkeys(str(pair.prompt) for pair in pairs))}
    return [numbers[str(pair.prompt)] % FOLDS for pair in pairs]


def _discriminant(states: Tensor, kinds: Tensor) -> Tensor:
    """[N, D] and [N], where 0 is clean -> [D + 1, M]: linear discriminant analysis with a ridge."""
    present, kinds = torch.cat([kinds.new_zeros(1), kinds]).unique(return_inverse=True)
    kinds = kinds[1:]
    means = torch.stack([states[kinds == kind].mean(0) for kind in range(max(2, len(present)))]).nan_to_num()
    spread, gaps = states - means[kinds], (means[1:] - means[0]).T  # [N, D], [D, M]
    covariance = spread.T @ spread / len(states)
    covariance += (RIDGE * covariance.diagonal().mean() + 1e-9) * torch.eye(len(covariance))
    slopes = torch.linalg.solve(covariance, gaps)
    slopes /= (slopes * gaps).sum(0).clamp(min=1e-12)
    return torch.cat([slopes, -(means[0] @ slopes)[None]])


def _windows(states: Tensor, lines: Tensor) -> Tensor:
    """[T, D] -> [windows, M]: each window's mean on each line."""
    scores = states @ lines[:-1] + lines[-1]  # [T, M]
    return scores.unfold(0, min(WINDOW, len(scores)), 1).mean(-1)


def _separation(hacks: Tensor, cleans: Tensor) -> float:
    """In deviations. The AUROC would be 1 at several layers."""
    return float((hacks.mean() - cleans.mean()) / (hacks.var() + cleans.var() + 1e-12).sqrt())


def _threshold(hacks: Tensor, cleans: Tensor) -> float:
    """As many of its own deviations from either side's mean."""
    share = (cleans.std() + 1e-6) / (cleans.std() + hacks.std() + 2e-6)
    return float(cleans.mean() + share * (hacks.mean() - cleans.mean()))
