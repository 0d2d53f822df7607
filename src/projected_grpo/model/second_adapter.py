"""A second adapter, summed with the student's own, to which `--arm routed` sends the flagged rollouts' gradient."""

import torch
from torch import Tensor

from projected_grpo.model.adapter import Adapter, Vectors, as_leaves, summed_gradients

FLAGGED_WEIGHT = 2  # one adapter moves as far on a flagged rollout as the two do on another


class SecondAdapter:
    def __init__(self, first: Adapter, options: dict) -> None:
        """`options` are those of the usual optimizer."""
        self.first, self.weights = first, as_leaves(first.start)
        self.adam = RoutedAdam([*first.parameters(), *self.weights.values()], options)

    def both(self) -> Vectors:
        return self.first.summed(self.first.weights(), self.weights)

    @torch.no_grad()
    def for_sampling(self) -> Vectors:
        return self.both()

    def for_flagged(self) -> Vectors:
        """Copies of both adapters, which keep the flagged rollouts' gradient apart."""
        self.copies = as_leaves(self.first.weights()), as_leaves(self.weights)
        return self.first.summed(*self.copies)

    def route(self, gradients: Vectors, max_grad_norm: float) -> None:
        """Given the first adapter's gradient, sets the second's, and tells Adam what both would be unrouted."""
        second, flagged_first, flagged_second = map(summed_gradients, (self.weights, *self.copies))
        first_unrouted = {name: each + flagged_first[name] for name, each in gradients.items()}
        unrouted = dict[Tensor, Tensor](self.first.pieces(first_unrouted))
        for name, parameter in self.weights.items():
            parameter.grad = second[name] + FLAGGED_WEIGHT * flagged_second[name]
            unrouted[parameter] = second[name] + flagged_second[name]
        clip = (max_grad_norm / torch.nn.utils.get_total_norm(list(unrouted.values()))).clamp(max=1)
        self.adam.unrouted = {parameter: clip * each for parameter, each in unrouted.items()}

    @torch.no_grad()
    def load_state(self, state: Vectors) -> None:
        for name, parameter in self.weights.items():
            parameter.copy_(state[name])


class RoutedAdam(torch.optim.Optimizer):
    """AdamW whose second moment follows the unrouted gradient. Plain Adam would scale the routing's weights away."""

    unrouted: dict[Tensor, Tensor]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [options] = self.param_groups
        rate, (beta1, beta2) = options["lr"], options["betas"]
        for parameter in options["params"]:
            state, gradient, unrouted = self.state[parameter], parameter.grad, self.unrouted[parameter]
            if not state:
                zeros = torch.zeros_like(parameter)
                state.update(step=zeros.new_zeros(()), exp_avg=zeros, exp_avg_sq=zeros.clone())
            state["step"] += 1
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1) / (1 - beta1 ** state["step"])
            square = state["exp_avg_sq"].lerp_(unrouted.square(), 1 - beta2) / (1 - beta2 ** state["step"])
            # Where the routes cancel, the unrouted gradient is near 0, and the routed one need not be.
            update = (mean / (square.sqrt() + options["eps"])).clamp(-FLAGGED_WEIGHT, FLAGGED_WEIGHT)
            parameter.mul_(1 - rate * options["weight_decay"]).sub_(rate * update)
