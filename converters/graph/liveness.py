"""How long a forward pass holds each blob, and how much it holds at once."""

import math
from collections.abc import Collection, Sequence

from converters.graph.node import Node
from converters.limits import MAX_LIVE_VALUES


def last_uses(nodes: Sequence[Node], kept: Collection[str]) -> dict[str, Node]:
    kept = set(kept)
    return {name: node for node in nodes for name in (*node.tops, *node.bottoms) if name not in kept}


def require_room(nodes: Sequence[Node], outputs: Collection[str], items: int) -> None:
    """Refuse a net whose activations, shared out among so many items of a batch, pass the limit at any one time."""
    last_use, sizes, live = last_uses(nodes, outputs), dict[str, int](), 0
    for node in nodes:
        for name, shape in zip(node.tops, node.shapes, strict=True):
            live += math.prod(shape) - sizes.get(name, 0)
            sizes[name] = math.prod(shape)
        node.layer.require_within(live // items, MAX_LIVE_VALUES, "the activations")
        live -= sum(sizes.pop(name, 0) for name in node.bottoms if last_use.get(name) is node)
