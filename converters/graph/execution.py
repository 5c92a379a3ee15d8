"""Running translated layers in file order."""

from collections.abc import Collection, Mapping, Sequence

from torch import Tensor

from converters.errors import first_line
from converters.graph.liveness import last_uses
from converters.graph.node import RUN_ERRORS, Node, as_tuple


def needed_for(nodes: Sequence[Node], wanted: Collection[str]) -> tuple[list[Node], set[str]]:
    """The nodes that these blobs depend on, and the inputs that those read."""
    needed, inputs, missing = [], set(), set(wanted)
    for node in reversed(nodes):
        if supplied := missing.intersection(node.tops):
            needed.append(node)
            missing -= supplied
            missing.update(node.bottoms)
            inputs |= supplied if node.module is None else set()
    return needed[::-1], inputs


def run_nodes(nodes: Sequence[Node], inputs: Mapping[str, Tensor], wanted: Sequence[str]) -> dict[str, Tensor]:
    """The wanted blobs. Every other one is let go after its last use."""
    blobs, last_use = dict(inputs), last_uses(nodes, wanted)
    for node in nodes:
        if node.module is None:
            continue
        bottoms = [blobs[name] for name in node.bottoms]
        for index, propagates in enumerate(node.layer.proto.propagate_down):
            bottoms[index] = bottoms[index] if propagates else bottoms[index].detach()
        try:
            blobs.update(zip(node.tops, as_tuple(node.module(*bottoms)), strict=True))
        except RUN_ERRORS as error:
            raise node.layer.error(first_line(error)) from error
        for name in node.bottoms:
            if last_use.get(name) is node:
                blobs.pop(name, None)
    return {name: blobs[name] for name in wanted}
