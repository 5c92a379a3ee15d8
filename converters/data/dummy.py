"""DummyData: tops that come from fillers."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from converters.formats.schema import pb
from converters.graph.node import Node
from converters.layers.fillers import fill_for


def dummy_tops(nodes: Sequence[Node], given: Collection[str]) -> dict[str, Tensor]:
    """Fresh values for each top of a DummyData layer that is not given."""
    tops = {}
    for node in nodes:
        fillers = node.layer.proto.dummy_data_param.data_filler or [pb.FillerParameter()]
        for index, (top, shape) in enumerate(zip(node.tops, node.shapes, strict=True)):
            if node.type == "DummyData" and top not in given:
                node.layer.require_room(shape)
                tops[top] = torch.empty(shape)
                fill_for(node.layer, tops[top], fillers[index % len(fillers)])
    return tops
