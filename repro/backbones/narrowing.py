"""Initialising a narrow backbone from a pretrained wide one, by channel selection.

Each narrow convolution keeps the wide layer's channels that explain most of its variance. Its weights are then fitted
by least squares to predict those channels from the output of the narrow layers below it.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters import Net
from converters.graph import Node

_RIDGE = 1e-3
_MOST_POSITIONS = 30_000


@torch.no_grad()
def narrow(wide: Net, student: Net, images: Tensor, input_scale: float) -> None:
    """Set the blobs of `student`. Both nets are in the TEST phase; `images` are inputs of the wide one."""
    targets, activations = _record(wide, images)
    groups = _groups(student.nodes)
    chosen: dict[str, tuple[Tensor, Tensor]] = {}
    statistics = (torch.zeros(0), torch.zeros(0))  # of the latest convolution's target

    def fit_layer(node: Node, module: nn.Module, bottoms: Sequence[Tensor]) -> None:
        nonlocal statistics
        if isinstance(module, nn.Conv2d) and node.name in targets:
            group = groups[node.name]
            if group not in chosen:
                channels = informative_channels(activations[group], module.out_channels)
                chosen[group] = channels, activations[group][:, channels].square().mean(0).sqrt().clamp(min=1e-6)
            channels, size = chosen[group]
            target = targets[node.name][:, channels] / size
            _fit(module, bottoms[0], target)
            statistics = torch.var_mean(target, 0)
        elif node.type == "BatchNorm":
            variance, mean = torch.var_mean(bottoms[0], (0, 2, 3))
            # They count as one batch only, so that training's own statistics soon prevail.
            for blob, values in zip(node.blobs, (mean, variance, torch.ones(1)), strict=True):
                blob.copy_(values)
        elif node.type == "Scale":
            node.blobs[0].copy_(statistics[0].sqrt())
            node.blobs[1].copy_(statistics[1])

    _run_with_hook(student, images * input_scale, nn.Module.register_forward_pre_hook, fit_layer)


def _run_with_hook(net: Net, images: Tensor, register: Callable[..., Any], hook: Callable[..., None]) -> None:
    """Run the net once with a hook on every layer. It gets the layer's node, and then torch's usual arguments."""
    with ExitStack() as hooks:
        for node in net.nodes:
            if node.module is not None:
                hooks.enter_context(register(node.module, partial(hook, node)))
        net(data=images)


def _positions(x: Tensor) -> Tensor:
    """Sample pixels of an (N, C, H, W) blob as rows of C values. Blobs of one size give the same pixels."""
    return x.permute(0, 2, 3, 1)[_sampled(x.shape[0], *x.shape[2:])]


def _sampled(*shape: int) -> tuple[Tensor, ...]:
    order = torch.randperm(torch.Size(shape).numel(), generator=torch.Generator().manual_seed(0))[:_MOST_POSITIONS]
    return order // (shape[1] * shape[2]), order // shape[2] % shape[1], order % shape[2]


def _record(wide: Net, images: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Sample each blob of the wide net by `_positions`, before its ReLU and after it."""
    before, after = {}, {}

    def record(node: Node, module: nn.Module, bottoms: Sequence[Tensor], top: Tensor) -> None:
        after[node.tops[0]] = _positions(top)
        if node.type != "ReLU":
            before[node.tops[0]] = after[node.tops[0]]

    _run_with_hook(wide, images.contiguous(memory_format=torch.channels_last), nn.Module.register_forward_hook, record)
    return before, after


def _groups(nodes: Sequence[Node]) -> dict[str, str]:
    """Map each blob to the one whose channels it must keep: the last residual sum that it enters, or else itself."""
    groups: dict[str, str] = {}
    for node in reversed(nodes):
        group = groups.setdefault(node.tops[0], node.tops[0])
        if node.type == "Eltwise":
            groups.update(dict.fromkeys(node.bottoms, group))
    return groups


def informative_channels(rows: Tensor, count: int) -> Tensor:
    """Choose, one at a time, the `count` columns from which a linear map predicts most of the variance of all."""
    covariance = torch.atleast_2d(torch.cov(rows.T)).double()
    floor = 1e-9 * covariance.trace()
    channels: list[int] = []
    for _ in range(count):
        explained = covariance.square().sum(0) / (covariance.diagonal() + floor)
        explained[channels] = -1
        channels.append(best := int(explained.argmax()))
        covariance = covariance - torch.outer(covariance[best], covariance[best]) / (covariance[best, best] + floor)
    return torch.tensor(channels)


def _fit(conv: nn.Conv2d, x: Tensor, target: Tensor) -> None:
    """Set the convolution by ridge regression, so that it maps `x` to `target` at the sampled pixels."""
    assert not isinstance(conv.padding, str)
    windows = nn.functional.pad(x, [conv.padding[0]] * 4)
    for axis, (kernel, stride, dilation) in enumerate(
        zip(conv.kernel_size, conv.stride, conv.dilation, strict=True), 2
    ):
        windows = windows.unfold(axis, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
    patches = windows.permute(0, 2, 3, 1, 4, 5)[_sampled(len(x), *windows.shape[2:4])].flatten(1)
    centred = patches - patches.mean(0)
    gram = (centred.T @ centred).double()
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-9)
    weight = torch.linalg.solve(gram, (centred.T @ target).double()).float()
    conv.weight.copy_(weight.T.reshape(conv.weight.shape))
    if conv.bias is not None:
        conv.bias.copy_(target.mean(0) - patches.mean(0) @ weight)
