"""A net's translated layers, their wiring and shapes, and the executor that runs them."""

from converters.graph.graph import Graph
from converters.graph.node import Node

__all__ = ["Graph", "Node"]
