"""`Net`: a graph with its blobs."""

from converters.net.device import choose_device
from converters.net.float32 import true_float32
from converters.net.net import Net

__all__ = ["Net", "choose_device", "true_float32"]
