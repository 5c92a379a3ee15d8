"""Mixed precision: on which devices activations are bfloat16, and which steps still get float32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from converters.errors import CaffeError
from converters.fast.passes.fusion import Convolution, ScaledNorm
from converters.fast.passes.plan import Plan
from converters.graph.execution import Operation
from converters.layers import arithmetic


def choose_precision(device: torch.device, given: str | None = None, origin: object = "") -> str:
    """The given precision, or else the faster one. On a CPU that is float32, which the Winograd kernels need."""
    if given not in (None, "float32", "bfloat16"):
        raise CaffeError(f"{origin}: precision must be float32 or bfloat16, not {given!r}")
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)  # from Ampere on
    return given or ("bfloat16" if native else "float32")


def _in_float32(operation: Operation, *bottoms: Tensor) -> Any:
    return operation(*[x.float() for x in bottoms])


def _in_type_of_first(operation: Operation, *bottoms: Tensor) -> Any:
    return operation(*[x.to(bottoms[0].dtype) for x in bottoms])


def mix_precisions(plan: Plan) -> None:
    """Convert the bottoms of the steps that need float32. A Scale by a second bottom keeps the type of its first."""
    for step in plan.steps:
        if type(step.operation) is arithmetic.Scale and len(step.reads) == 2:
            step.operation = partial(_in_type_of_first, step.operation)
        elif step.node.translation.needs_float32 and not isinstance(step.operation, Convolution | ScaledNorm):
            step.operation = partial(_in_float32, step.operation)
