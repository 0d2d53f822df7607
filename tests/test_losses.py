import math

import pytest
import torch

from projected_grpo.model.logprobs import clipped_loss, k3
from projected_grpo.train.rollouts.rollout import centred


def test_advantages_are_never_divided_by_a_deviation():
    assert centred([3.5, 0.5, 0.5, 0.0]) == [2.375, -0.625, -0.625, -1.125]


@pytest.mark.parametrize("reward", [0.0, 0.1, 3.5])
def test_a_tie_gives_exact_zeros(reward):
    assert centred([reward] * 3) == [0.0] * 3


@pytest.mark.parametrize(
    "advantage, losses, slopes",
    [
        (2.0, [-1.0, -2.0, -2.2, -2.4], [-1.0, -2.0, -2.2, 0.0]),
        (-2.0, [1.6, 2.0, 2.2, 3.0], [0.0, 2.0, 2.2, 3.0]),
        (0.0, [0.0] * 4, [0.0] * 4),
    ],
)
def test_clipping_stops_only_a_move_that_has_gone_far_enough(advantage, losses, slopes):
    log_ratios = torch.tensor([0.5, 1.0, 1.1, 1.5]).log().requires_grad_()
    loss = clipped_loss(log_ratios.exp(), advantage, 0.2)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx(losses)
    assert log_ratios.grad.tolist() == pytest.approx(slopes)


def test_k3_by_hand():
    logprobs = torch.tensor([0.25, 0.5, 0.3]).log().requires_grad_()
    estimate = k3(logprobs, torch.tensor([0.5, 0.25, 0.3]).log())
    estimate.sum().backward()
    assert estimate.tolist() == pytest.approx([1 - math.log(2), math.log(2) - 0.5, 0], abs=1e-6)
    assert logprobs.grad.tolist() == pytest.approx([-1, 0.5, 0], abs=1e-6)


def test_k3_averages_to_the_kl_under_the_policy():
    policy, reference = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.2, 0.3, 0.5])
    assert float(policy @ k3(policy.log(), reference.log())) == pytest.approx(
        float(policy @ (policy / reference).log())
    )
