"""`Graph`: the translated layers of a net, at one set of input shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torch import nn

from converters.errors import CaffeError, nearest
from converters.graph.execution import Program, lower
from converters.graph.node import Node
from converters.layers.registry import Shape


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in file order, with the blobs that go in and come out. It is immutable: methods return a new graph.

    The input shapes decide the shapes of the weights. The graph still runs at any size that Caffe's reshape allows.
    """

    path: Path  # of the prototxt, for messages
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Shape]
    outputs: tuple[str, ...]
    assumed: Mapping[str, Shape] = field(default_factory=dict)  # the inputs whose shapes are a guess

    @cached_property
    def sources(self) -> tuple[Node, ...]:
        """The input and data layers."""
        return tuple(node for node in self.nodes if node.module is None)

    @cached_property
    def program(self) -> Program:
        return lower(self.nodes, self.inputs, self.outputs)

    def subgraph(self, outputs: Sequence[str]) -> "Graph":
        """The nodes and inputs that these blobs depend on. For the graph's own outputs, that is the whole graph."""
        if tuple(outputs) == self.outputs:
            return self
        nodes, inputs, missing = [], set[str](), set(outputs)
        for node in reversed(self.nodes):
            if supplied := missing.intersection(node.tops):
                nodes.append(node)
                missing = missing - supplied | set(node.bottoms)
                inputs |= supplied if node.module is None else set()
        if missing:
            name, blobs = min(missing), [top for node in self.nodes for top in node.tops]
            raise CaffeError(f"{self.path}: no blob is named {name!r}; the nearest is {nearest(name, blobs)!r}")
        shapes = {name: shape for name, shape in self.inputs.items() if name in inputs}
        return replace(self, nodes=tuple(nodes[::-1]), inputs=shapes, outputs=tuple(dict.fromkeys(outputs)))

    def with_modules(self, module_for: Callable[[Node], nn.Module | None]) -> "Graph":
        """The same wiring, with `module_for(node)` in place of each node's module."""
        return replace(self, nodes=tuple(replace(node, module=module_for(node)) for node in self.nodes))
