"""Caffe's file formats, read and written. Importing this package does not import torch."""

from converters.formats.blobs import Blob
from converters.formats.files import locate
from converters.formats.prototxt import read_net, read_prototxt, to_text
from converters.formats.schema import Message, pb
from converters.formats.weights import Weights, read_weights

__all__ = ["Blob", "Message", "Weights", "locate", "pb", "read_net", "read_prototxt", "read_weights", "to_text"]
