"""Caffe to PyTorch: any prototxt becomes a `Net`, and any solver a `Solver`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from converters.errors import CaffeError, first_line

if TYPE_CHECKING:
    from converters.layers import Layer, Translation, register_layer
    from converters.net import Net, choose_device
    from converters.solver import Solver

__version__ = "0.2.1"
__all__ = ["CaffeError", "Layer", "Net", "Solver", "Translation", "choose_device", "first_line", "register_layer"]

_MODULES = {
    "Net": "net",
    "choose_device": "net",
    "Solver": "solver",
    "Layer": "layers",
    "Translation": "layers",
    "register_layer": "layers",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'converters' has no attribute {name!r}")
    return getattr(import_module(f"converters.{_MODULES[name]}"), name)
