"""The tuned training pass: the net's own weights, in fewer and faster steps."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from converters.fast.cpu.kernels.matching import match_boxes
from converters.fast.cpu.partition import use_native_kernels
from converters.fast.cpu.runner import kernels_work
from converters.fast.cuda.checked import CheckedTraining
from converters.fast.cuda.compiled import Compiled
from converters.fast.cuda.static_loss import HostMatchedLoss, StaticMultiBoxLoss
from converters.fast.passes.fusion import fuse_convolutions, fuse_norms
from converters.fast.passes.plan import Plan, is_static
from converters.fast.passes.precision import mix_precisions
from converters.layers.multibox_loss import MultiBoxLoss
from converters.net import Net


def _compile_losses(plan: Plan, options: Mapping[str, Any]) -> set[str]:
    """Make each MultiBoxLoss static. Returns the inputs that only they read as labels, which stay on the host."""
    labels, other_uses = set(), set(plan.outputs.values())
    for step in plan.steps:
        if type(layer := step.operation) is MultiBoxLoss and not layer.ignore_cross_boundary and kernels_work():
            # Outside the CUDA graph, which cannot wait for the host's matching.
            rest = Compiled(StaticMultiBoxLoss(**asdict(layer)), **{**options, "mode": None})
            step.operation = HostMatchedLoss(layer, match_boxes, rest)
            labels.add(step.reads[3])
            other_uses.update(step.reads[:3] + step.reads[4:])
        else:
            other_uses.update(step.reads)
    return {name for name, value in plan.inputs.items() if value in labels - other_uses}


class TrainingPass(nn.Module):
    """A faster stand-in for a net in training. It is called like the net, and shares its weights.

    `compiled` holds the options of torch.compile, for a GPU. Without it, float32 on a CPU runs on our kernels.
    """

    def __init__(self, net: Net, dtype: torch.dtype, compiled: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.net = net
        for weight in net.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        plan = Plan(net.graph)
        fuse_norms(plan)
        fuse_convolutions(plan, dtype)
        self.on_host = set() if compiled is None else _compile_losses(plan, compiled)
        if dtype != torch.float32:
            mix_precisions(plan)
        elif net.device.type == "cpu" and compiled is None:
            use_native_kernels(plan, training=True)
        if compiled is not None:
            plan.group(is_static, partial(Compiled, **compiled))
        self.program = plan.program()

    def forward(self, /, **inputs: Tensor | np.ndarray) -> dict[str, Tensor]:
        held = {name: torch.as_tensor(inputs.pop(name)) for name in self.on_host & set(inputs)}
        moved = {name: x.to(self.net.device, non_blocking=True) for name, x in inputs.items() if isinstance(x, Tensor)}
        blobs = self.net.checked_inputs(inputs | moved, set(self.net.inputs) - set(held)) | held
        return {name: value.float() for name, value in self.program.run(blobs).items()}


def training_pass(net: Net, dtype: torch.dtype, accumulates: bool) -> nn.Module:
    """The tuned pass for the net's device. `accumulates` says that gradients are summed over several passes."""
    if (options := compiler_options(net.device, accumulates)) is None:
        return TrainingPass(net, dtype)
    return CheckedTraining(net, TrainingPass(net, dtype, options), dtype)


def compiler_options(device: torch.device, accumulates: bool) -> dict[str, Any] | None:
    """The options of torch.compile for a training pass on this device, or None where it is not compiled."""
    if device.type != "cuda":
        return None
    # A CUDA graph writes its gradients to the same memory each time, so they cannot be summed over passes.
    return {"dynamic": False, "mode": "default" if accumulates else "reduce-overhead"}
