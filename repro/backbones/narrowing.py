"""A narrow backbone from a pretrained wide one.

Layer by layer, the narrow net keeps the channels that explain most of the wide layer, and is fitted by least squares
to give them from what the narrow layers below really give.
"""

from collections.abc import Sequence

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
    blobs = {"data": images * input_scale}
    statistics = (torch.zeros(0), torch.zeros(0))
    for node in student.nodes:
        if node.module is None:
            continue
        bottoms = [blobs[name] for name in node.bottoms]
        if isinstance(node.module, nn.Conv2d) and node.name in targets:
            group = groups[node.name]
            if group not in chosen:
                channels = informative_channels(activations[group], node.module.out_channels)
                chosen[group] = channels, activations[group][:, channels].square().mean(0).sqrt().clamp(min=1e-6)
            channels, size = chosen[group]
            target = targets[node.name][:, channels] / size
            _fit(node.module, bottoms[0], target)
            statistics = torch.var_mean(target, 0)
        elif node.type == "BatchNorm":
            variance, mean = torch.var_mean(bottoms[0], (0, 2, 3))
            # With a small weight, so that training's own statistics soon prevail.
            for blob, values in zip(node.blobs, (mean, variance, torch.ones(1)), strict=True):
                blob.copy_(values)
        elif node.type == "Scale":
            node.blobs[0].copy_(statistics[0].sqrt())
            node.blobs[1].copy_(statistics[1])
        blobs[node.tops[0]] = node.module(*bottoms)


def _positions(x: Tensor) -> Tensor:
    """(N, C, H, W) as rows of channels, at positions that depend on the shape alone."""
    return x.permute(0, 2, 3, 1)[_sampled(x.shape[0], *x.shape[2:])]


def _sampled(*shape: int) -> tuple[Tensor, ...]:
    order = torch.randperm(torch.Size(shape).numel(), generator=torch.Generator().manual_seed(0))[:_MOST_POSITIONS]
    return order // (shape[1] * shape[2]), order // shape[2] % shape[1], order % shape[2]


def _record(wide: Net, images: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each blob before its ReLU, and after."""
    blobs = {"data": images.contiguous(memory_format=torch.channels_last)}
    before, after = {}, {}
    last_reader = {name: node for node in wide.nodes for name in node.bottoms}
    for node in wide.nodes:
        if node.module is not None:
            top = node.module(*(blobs.pop(name) if last_reader[name] is node else blobs[name] for name in node.bottoms))
            blobs[node.tops[0]], after[node.tops[0]] = top, _positions(top)
            if node.type != "ReLU":
                before[node.tops[0]] = after[node.tops[0]]
    return before, after


def _groups(nodes: Sequence[Node]) -> dict[str, str]:
    """For each blob, the one that decides its channels: the last of the residual sums that it enters, or itself."""
    groups: dict[str, str] = {}
    for node in reversed(nodes):
        group = groups.setdefault(node.tops[0], node.tops[0])
        if node.type == "Eltwise":
            groups.update(dict.fromkeys(node.bottoms, group))
    return groups


def informative_channels(rows: Tensor, count: int) -> Tensor:
    """Greedily, the columns from which a linear map predicts most of the variance of all."""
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
