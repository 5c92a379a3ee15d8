"""`Net`: a graph with its blobs."""

from converters.net.net import Net

__all__ = ["Net"]
