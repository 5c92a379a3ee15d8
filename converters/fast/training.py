"""The tuned training pass: the net's own weights, fewer passes over memory, and bfloat16 where it is native."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from converters.fast.fusion import Convolution, ScaledNorm, fuse_convolutions, fuse_norms
from converters.fast.plan import Operation, Plan
from converters.layers import arithmetic, normalization, pooling, prior_box, shape
from converters.net import Net

# What runs on bfloat16 values as they come. Every other layer, and so every loss, gets float32.
_ANY_PRECISION = {
    *(Convolution, ScaledNorm, nn.ReLU, nn.LeakyReLU, nn.MaxPool2d, nn.Flatten, nn.Dropout),
    *(shape.Concat, shape.Crop, shape.Permute, shape.Reshape, shape.Slice, shape.Split, shape.Silence),
    *(arithmetic.Eltwise, normalization.Normalize, pooling.GlobalPooling, prior_box.PriorBox),
}


def fastest_precision(device: torch.device) -> str:
    """On a CPU, Winograd in float32 beats even native bfloat16, which is too coarse for Winograd."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


@dataclass(eq=False)
class InFloat32:
    operation: Operation

    def __call__(self, *bottoms: Tensor) -> Any:
        return self.operation(*(x.float() for x in bottoms))


@dataclass(eq=False)
class Gate:
    """A Scale by its second bottom, which keeps the precision of the first."""

    scale: arithmetic.Scale

    def __call__(self, x: Tensor, factor: Tensor) -> Tensor:
        return self.scale(x, factor.to(x.dtype))


def _mix_precisions(plan: Plan) -> None:
    for step in plan.steps:
        if type(step.operation) is arithmetic.Scale and len(step.reads) == 2:
            step.operation = Gate(step.operation)
        elif type(step.operation) not in _ANY_PRECISION:
            step.operation = InFloat32(step.operation)


class TrainingPass(nn.Module):
    """Called like the net, whose weights it shares."""

    def __init__(self, net: Net, dtype: torch.dtype) -> None:
        super().__init__()
        self.net = net
        for weight in net.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        plan = Plan(net)
        fuse_norms(plan)
        fuse_convolutions(plan, dtype)
        if dtype != torch.float32:
            _mix_precisions(plan)
        elif net.device.type == "cpu":
            from converters.fast.native_training import use_native_kernels

            use_native_kernels(plan)
        self.schedule = plan.schedule()

    def forward(self, /, **inputs: Tensor | np.ndarray) -> dict[str, Tensor]:
        blobs = self.net.checked_inputs(inputs)
        return {name: value.float() for name, value in self.schedule(blobs).items()}
