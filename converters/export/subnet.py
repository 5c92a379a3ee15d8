"""The part of a net that an export holds, and made-up inputs to check the export with."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from converters.errors import CaffeError
from converters.graph.liveness import require_room
from converters.graph.node import Node
from converters.layers.recurrent import Recurrent
from converters.layers.registry import Shape
from converters.net import Net

TOLERANCE = 1e-3  # of a blob's largest magnitude; runtimes add in different orders


class Subnet(nn.Module):
    """The layers that give `outputs`, for inference. Tensors go in and come out by position.

    It shares the net's parameters and copies the rest, so that running it leaves the net's modes and statistics alone.
    """

    def __init__(
        self, net: Net, outputs: Sequence[str] | None = None, stand_in: Callable[[Node], nn.Module | None] | None = None
    ) -> None:
        super().__init__()
        if net.device.type != "cpu":
            raise CaffeError(f"{net.path}: move the net to the CPU to export it")
        self.path, self.outputs = net.path, list(dict.fromkeys(outputs or net.outputs))
        if not self.outputs:
            raise CaffeError(f"{net.path}: the net has no output blob")
        shared = {id(parameter): parameter for parameter in net.parameters()}
        graph = net.graph.subgraph(self.outputs).with_modules(lambda node: copy.deepcopy(node.module, shared))
        graph = graph.with_modules(stand_in) if stand_in else graph
        self.nodes, self.inputs, self.program = graph.nodes, dict(graph.inputs), graph.program
        self.layers = nn.ModuleList(node.module for node in self.nodes if node.module is not None)
        for module in self.layers:
            if isinstance(module, Recurrent):
                module.state = ()  # an export starts afresh, whatever the net has seen
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.program(*inputs))


def sample_inputs(shapes: Mapping[str, Shape]) -> tuple[Tensor, ...]:
    """Values from 0 up to 1, which also serve as labels and indices."""
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.rand(shape, generator=generator) for shape in shapes.values())


def with_batch(shapes: Mapping[str, Shape], batch: int) -> dict[str, Shape]:
    """The shapes with another batch size, in each input that has the first one's."""
    declared = next(iter(shapes.values()), ())[:1]
    return {name: (batch, *shape[1:]) if shape and shape[:1] == declared else shape for name, shape in shapes.items()}


def run_sample(subnet: Subnet, shapes: Mapping[str, Shape]) -> tuple[Tensor, ...]:
    if shapes == subnet.inputs:
        require_room(subnet.nodes, subnet.outputs, items=1)
    with torch.no_grad():
        return subnet(*sample_inputs(shapes))


def largest_difference(name: str, expected: Tensor, actual: Tensor) -> float:
    """The difference as a share of the blob's largest magnitude. Beyond the tolerance it is a ValueError.

    It is NaN where there is no finite value to compare.
    """
    if expected.shape != actual.shape:
        raise ValueError(f"{name!r} has shape {tuple(actual.shape)} in place of {tuple(expected.shape)}")
    finite = expected.isfinite()
    if not finite.any():
        return math.nan if finite.numel() else 0.0
    expected, actual = expected[finite].double(), actual[finite].double()
    difference = float((expected - actual).abs().max() / expected.abs().max().clamp(min=1e-6))
    if not difference <= TOLERANCE:
        raise ValueError(f"{name!r} differs from the net's by {difference:.1e} of its largest value")
    return difference
