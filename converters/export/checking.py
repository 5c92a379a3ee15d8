"""Checking an export: the part of the net that it holds, random inputs, and the comparison of the results."""

import copy
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from converters.errors import CaffeError
from converters.graph import Graph, Node
from converters.graph.liveness import require_room
from converters.layers.recurrent import Recurrent
from converters.layers.regions import IMAGE_INFO
from converters.layers.registry import Shape
from converters.net import Net

TOLERANCE = 1e-3  # of a blob's largest magnitude; runtimes add in different orders

Shapes = Mapping[str, Shape]


def inference_graph(net: Net, outputs: Sequence[str] | None = None) -> Graph:
    """Copy the layers that `outputs` need, in eval mode and sharing their parameters, so that a run changes nothing."""
    if net.device.type != "cpu":
        raise CaffeError(f"{net.path}: move the net to the CPU to export it")
    if not (outputs or net.outputs):
        raise CaffeError(f"{net.path}: the net has no output blob")
    shared = {id(parameter): parameter for parameter in net.parameters()}

    def copied(node: Node) -> nn.Module | None:
        module = copy.deepcopy(node.module, shared)
        if isinstance(module, Recurrent):
            module.state = ()
        return None if module is None else module.eval()

    return net.graph.subgraph(outputs or net.outputs).with_modules(copied)


def sample_inputs(shapes: Shapes) -> dict[str, Tensor]:
    """Random values from 0 up to 1, which also serve as labels and indices."""
    generator = torch.Generator().manual_seed(0)
    samples = {name: torch.rand(shape, generator=generator) for name, shape in shapes.items()}
    image = next((shape for shape in shapes.values() if len(shape) == 4), None)
    if image and shapes.get(IMAGE_INFO, ())[-1:] == (3,):  # random sizes would leave no region to check
        samples[IMAGE_INFO][:] = torch.tensor([*image[2:], 1])
    return samples


def with_batch(shapes: Shapes, batch: int) -> dict[str, Shape]:
    """Change the batch size of the first input, and of all others that have the same."""
    declared = next(iter(shapes.values()), ())[:1]
    return {name: (batch, *shape[1:]) if shape and shape[:1] == declared else shape for name, shape in shapes.items()}


@torch.no_grad()
def run_sample(graph: Graph, shapes: Shapes) -> dict[str, Tensor]:
    if shapes == graph.inputs:
        require_room(graph.nodes, graph.outputs, items=1)
    return graph.program.run(sample_inputs(shapes))


def largest_difference(name: str, expected: Tensor, actual: Tensor) -> float:
    """The largest difference over the blob's largest magnitude, or NaN if it has no finite value.

    Raises ValueError if that is beyond the tolerance.
    """
    if expected.shape != actual.shape:
        raise ValueError(f"{name!r} has shape {tuple(actual.shape)} in place of {tuple(expected.shape)}")
    finite = expected.isfinite()
    if not finite.any():
        return math.nan if finite.numel() else 0.0
    expected, actual = expected.where(finite, 0).float(), actual.where(finite, 0).float()
    difference = float((expected - actual).abs().max() / expected.abs().max().clamp(min=1e-6))
    if not difference <= TOLERANCE:
        raise ValueError(f"{name!r} differs from the net's by {difference:.1e} of its largest value")
    return difference
