"""`Net`: a graph with its blobs."""

from converters.net.float32 import true_float32
from converters.net.net import Net

__all__ = ["Net", "true_float32"]
