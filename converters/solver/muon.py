"""Muon (Jordan et al., 2024), which Caffe lacks: a convolution steps along its orthogonalised momentum.

Every direction of the weight matrix then learns at one speed, which gains most in short schedules.
"""

from collections import defaultdict

import torch
from torch import Tensor

from converters.formats import Message
from converters.solver.update_rules import Group, Tensors

LEAST_SIDE = 16  # a matrix with fewer rows or columns is left to Adam
_STEPS = 4
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Jordan's, in odd powers: it drives small singular values towards 1 fastest


def suits(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(len(weight), weight[0].numel()) >= LEAST_SIDE


def muon(group: Group, param: Message) -> None:
    """Update weights that `suits` accepts. A step's root mean square is about `muon_scale` times the rate."""
    means = group.history[0]
    torch._foreach_lerp_(means, group.gradients, 1 - param.momentum)
    ahead = torch._foreach_lerp(means, group.gradients, 1 - param.momentum)  # Nesterov's momentum
    directions = [each.permute(0, 2, 3, 1) for each in ahead]  # the tuned path keeps the channels last
    steps = orthogonalised([each.flatten(1) for each in directions])
    torch._foreach_mul_(group.weights, 1 - group.rate * param.muon_decay)
    for weight, direction, step in zip(group.weights, directions, steps, strict=True):
        size = group.rate * param.muon_scale * max(step.shape) ** 0.5
        weight.permute(0, 2, 3, 1).sub_(step.reshape(direction.shape), alpha=size)


def orthogonalised(matrices: Tensors) -> Tensors:
    """The matrices with their singular values brought near 1, by Newton-Schulz iteration."""
    wide = [each if len(each) <= each.shape[1] else each.T for each in matrices]
    by_rows = defaultdict(list)
    for index, matrix in enumerate(wide):
        by_rows[len(matrix)].append(index)
    for indices in by_rows.values():
        factors = _inverse_roots(torch.stack([wide[index] @ wide[index].T for index in indices]))
        for index, factor in zip(indices, factors, strict=True):
            wide[index] = factor @ wide[index]
    return [new if new.shape == old.shape else new.T for new, old in zip(wide, matrices, strict=True)]


def _inverse_roots(grams: Tensor) -> Tensor:
    """Approximate G ** -0.5 for a stack of G = X X^T. Iterating on G costs far less than iterating on a wide X."""
    norms = torch.linalg.matrix_norm(grams, keepdim=True).clamp(min=1e-20)
    grams, product = grams / norms, None
    for step in range(_STEPS):
        factor = torch.baddbmm(grams, grams, grams, beta=_POLYNOMIAL[1], alpha=_POLYNOMIAL[2])
        factor.diagonal(dim1=1, dim2=2).add_(_POLYNOMIAL[0])
        product = factor if product is None else factor @ product
        if step < _STEPS - 1:
            grams = factor @ grams @ factor
    assert product is not None
    return product / norms.sqrt()
