"""The limit on the activations that a forward pass holds at one time."""

import math
from collections.abc import Collection, Sequence

from converters.graph.node import Node
from converters.limits import MAX_LIVE_VALUES


def require_room(nodes: Sequence[Node], outputs: Collection[str], items: int) -> None:
    """Refuse a net whose live activations, divided by the batch size `items`, pass the limit at any layer."""
    last_use = {name: node for node in nodes for name in (*node.tops, *node.bottoms)} | dict.fromkeys(outputs)
    sizes, live = dict[str, int](), 0
    for node in nodes:
        for name, shape in zip(node.tops, node.shapes, strict=True):
            live += math.prod(shape) - sizes.get(name, 0)
            sizes[name] = math.prod(shape)
        node.layer.require_within(live // items, MAX_LIVE_VALUES, "the activations")
        live -= sum(sizes.pop(name, 0) for name in node.bottoms if last_use[name] is node)
