"""The tuned paths: a net's layers rewritten into fewer, faster steps, for inference and for training."""

import torch
from torch import nn

from converters.fast.cpu.kernels.boxes import nms
from converters.fast.inference import TunedNet
from converters.fast.passes.precision import choose_precision
from converters.net import Net

__all__ = ["choose_precision", "nms", "optimize"]


def optimize(net: Net, precision: str | None = None) -> nn.Module:
    """The tuned inference path for the net's device and present weights.

    `precision`, that of the activations, is "float32" or "bfloat16"; the default is the faster one on the device.
    """
    dtype = getattr(torch, choose_precision(net.device, precision, net.path))
    if any(weight.dtype != torch.float32 for weight in net.parameters()):
        return net  # its owner chose another type, and the kernels know only this one
    return TunedNet(net, dtype, graphs=net.device.type == "cuda")
