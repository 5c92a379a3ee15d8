"""From the arguments of a call to the tensors that a graph runs on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from converters.errors import CaffeError
from converters.formats import pb
from converters.graph import Graph, Node
from converters.layers.fillers import fill

Inputs: TypeAlias = Mapping[str, Tensor | np.ndarray]


def by_name(graph: Graph, ordered: Sequence[Tensor | np.ndarray], named: Inputs) -> Inputs:
    """Join positional arguments, which follow the order of the graph's inputs, with the keyword arguments."""
    by_position = dict(zip(graph.inputs, ordered, strict=False))
    if len(by_position) < len(ordered) or by_position.keys() & named.keys():
        raise CaffeError(f"{graph.path}: give each of the inputs {list(graph.inputs)} once")
    return {**by_position, **named}


def require_inputs(graph: Graph, inputs: Inputs, needed: Iterable[str]) -> None:
    """Refuse an unknown input, and a missing one that is `needed` and that no DummyData layer fills."""
    if not set(needed) <= {*inputs, *_dummy_tops(graph)} <= graph.inputs.keys():
        raise CaffeError(f"{graph.path}: the net's inputs are {list(graph.inputs)}, not {list(inputs)}")


def checked_tensors(graph: Graph, inputs: Inputs, like: Tensor | None) -> dict[str, Tensor]:
    """Convert the inputs to the type and device of `like`, and fill the DummyData tops that are not among them."""
    filled = {top: _fill_dummy(node, top) for top, node in _dummy_tops(graph).items() if top not in inputs}
    blobs = {}
    for name, value in {**filled, **inputs}.items():
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        # torch would take it for one image, and every later axis would be off by one.
        if tensor.ndim == 3 and len(graph.inputs[name]) == 4 and name == next(iter(graph.inputs)):
            raise CaffeError(f"{graph.path}: {name!r} needs the axes (N, C, H, W), not {tuple(tensor.shape)}")
        blobs[name] = tensor.to(like) if like is not None else tensor if tensor.is_floating_point() else tensor.float()
    return blobs


def _dummy_tops(graph: Graph) -> dict[str, Node]:
    return {top: node for node in graph.sources if node.type == "DummyData" for top in node.tops}


def _fill_dummy(node: Node, top: str) -> Tensor:
    index, fillers = node.tops.index(top), node.layer.proto.dummy_data_param.data_filler or [pb.FillerParameter()]
    node.layer.require_room(node.shapes[index])
    fill(node.layer, blob := torch.empty(node.shapes[index]), fillers[index % len(fillers)])
    return blob
