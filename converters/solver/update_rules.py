"""Caffe's solver types. Each updates a group of weights that share a rate, from their regularised gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from converters.formats import Message

Tensors: TypeAlias = list[Tensor]


class Group(NamedTuple):
    """Weights with the same lr_mult and decay_mult, which are updated together."""

    weights: Tensors
    gradients: Tensors
    history: list[Tensors]  # one list for each slot of the rule
    rate: float


def sgd(group: Group, param: Message, iteration: int) -> None:
    # The rate sits inside the momentum, so after a drop the old momentum fades instead of shrinking at once.
    (velocity,) = group.history
    torch._foreach_mul_(velocity, param.momentum)
    torch._foreach_add_(velocity, group.gradients, alpha=group.rate)
    torch._foreach_sub_(group.weights, velocity)


def nesterov(group: Group, param: Message, iteration: int) -> None:
    (velocity,) = group.history
    torch._foreach_mul_(velocity, param.momentum)
    torch._foreach_add_(velocity, group.gradients, alpha=group.rate)
    torch._foreach_sub_(group.weights, velocity, alpha=param.momentum)
    torch._foreach_sub_(group.weights, group.gradients, alpha=group.rate)


def adagrad(group: Group, param: Message, iteration: int) -> None:
    torch._foreach_addcmul_(group.history[0], group.gradients, group.gradients)
    _adaptive_step(group.weights, group.gradients, group.history[0], param.delta, group.rate)


def rmsprop(group: Group, param: Message, iteration: int) -> None:
    _average_squares(group.history[0], group.gradients, param.rms_decay)
    _adaptive_step(group.weights, group.gradients, group.history[0], param.delta, group.rate)


def adadelta(group: Group, param: Message, iteration: int) -> None:
    squares, update_squares = group.history
    _average_squares(squares, group.gradients, param.momentum)
    numerators, denominators = (torch._foreach_add(each, param.delta) for each in (update_squares, squares))
    ratios = torch._foreach_div(numerators, denominators)
    updates = list(torch._foreach_mul(torch._foreach_sqrt(ratios), group.gradients))
    _average_squares(update_squares, updates, param.momentum)
    torch._foreach_sub_(group.weights, updates, alpha=group.rate)


def adam(group: Group, param: Message, iteration: int) -> None:
    # Unlike torch's Adam, Caffe's adds delta before the bias correction.
    means, squares = group.history
    torch._foreach_lerp_(means, group.gradients, 1 - param.momentum)
    _average_squares(squares, group.gradients, param.momentum2)
    correction = math.sqrt(1 - param.momentum2 ** (iteration + 1)) / (1 - param.momentum ** (iteration + 1))
    _adaptive_step(group.weights, means, squares, param.delta, group.rate * correction)


def fused_adam(group: Group, param: Message, iteration: int, decay: float) -> None:
    """`adam` and L2 decay in one pass over memory. Dividing delta by the bias correction turns torch's into Caffe's."""
    means, squares = group.history
    step = torch.full((), iteration + 1.0, device=group.weights[0].device)
    tensors = (group.weights, group.gradients, means, squares, (), [step] * len(means))
    eps = param.delta / math.sqrt(1 - param.momentum2 ** (iteration + 1))
    settings = {"lr": group.rate, "beta1": param.momentum, "beta2": param.momentum2, "weight_decay": decay, "eps": eps}
    torch._fused_adam_(*tensors, **settings, amsgrad=False, maximize=False)


def fused_sgd(group: Group, param: Message, iteration: int, decay: float) -> None:
    """`sgd` and L2 decay in one pass over memory. Torch's dampening is what puts the rate inside the momentum."""
    if not param.momentum:  # torch then keeps no history
        torch._foreach_add_(group.gradients, group.weights, alpha=decay)
        return sgd(group, param, iteration)
    tensors = (group.weights, group.gradients, group.history[0])
    settings = {"lr": 1.0, "momentum": param.momentum, "dampening": 1 - group.rate, "weight_decay": decay}
    torch._fused_sgd_(*tensors, **settings, nesterov=False, maximize=False, is_first_step=False)


def _average_squares(averages: Tensors, values: Tensors, decay: float) -> None:
    torch._foreach_mul_(averages, decay)
    torch._foreach_addcmul_(averages, values, values, value=1 - decay)


def _adaptive_step(weights: Tensors, directions: Tensors, squares: Tensors, delta: float, rate: float) -> None:
    divisors = torch._foreach_sqrt(squares)
    torch._foreach_add_(divisors, delta)
    torch._foreach_addcdiv_(weights, directions, divisors, value=-rate)


class Rule(NamedTuple):
    """A solver type. `slots` is the number of history tensors that it keeps for each weight."""

    apply: Callable[[Group, Message, int], None]
    slots: int
    fused: Callable[[Group, Message, int, float], None] | None = None  # a faster form that includes the L2 decay


RULES = {
    "SGD": Rule(sgd, 1, fused_sgd),
    "Nesterov": Rule(nesterov, 1),
    "AdaGrad": Rule(adagrad, 1),
    "RMSProp": Rule(rmsprop, 1),
    "AdaDelta": Rule(adadelta, 2),
    "Adam": Rule(adam, 2, fused_adam),
}
