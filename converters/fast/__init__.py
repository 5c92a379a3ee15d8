"""The tuned paths: a net's layers rewritten into fewer, faster steps, for inference and for training."""

import torch
from torch import nn

from converters.errors import CaffeError
from converters.fast.inference import TunedNet
from converters.fast.native.boxes import nms
from converters.fast.precision import fastest_precision
from converters.net import Net

__all__ = ["nms", "optimize"]


def optimize(net: Net, precision: str | None = None) -> nn.Module:
    """The tuned inference path for the net's device and present weights.

    `precision`, that of the activations, is "float32" or "bfloat16"; the default is the faster one on the device.
    """
    if precision not in (None, "float32", "bfloat16"):
        raise CaffeError(f"{net.path}: precision must be float32 or bfloat16, not {precision!r}")
    if any(weight.dtype != torch.float32 for weight in net.parameters()):
        return net  # its owner chose another type, and the kernels know only this one
    return TunedNet(net, getattr(torch, precision or fastest_precision(net.device)), graphs=net.device.type == "cuda")
