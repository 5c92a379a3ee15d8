"""The tuned inference path."""

import threading

import numpy as np
import torch
from torch import Tensor, nn

from converters.fast.cpu.detection import SparseDetectionOutput
from converters.fast.cpu.inference import use_native_kernels
from converters.fast.cuda.replay import Replayed
from converters.fast.passes.folding import copy_weights, fold_affine_layers
from converters.fast.passes.fusion import Convolution, fuse_convolutions, fuse_norms, fuse_sums
from converters.fast.passes.plan import Plan, Schedule, is_static
from converters.fast.passes.precision import mix_precisions
from converters.layers.detection_output import DetectionOutput
from converters.net import Net

_SETTLING = threading.Lock()  # reading a batch and settling shapes are the only changes that a call makes to a net


def inference_schedule(net: Net, dtype: torch.dtype, graphs: bool) -> Schedule:
    """`graphs` is the way for a GPU; without it, float32 on a CPU gets the native kernels."""
    plan = Plan(net)
    copy_weights(plan)
    fold_affine_layers(plan)
    fuse_norms(plan)
    fuse_convolutions(plan, dtype)
    fuse_sums(plan)
    for step in plan.steps:
        if isinstance(step.operation, DetectionOutput) and SparseDetectionOutput.suits(step.operation):
            step.operation = SparseDetectionOutput(step.operation)
        elif isinstance(step.operation, Convolution):
            step.operation.freeze()
    if dtype != torch.float32:
        mix_precisions(plan)
    elif net.device.type == "cpu" and not graphs:
        use_native_kernels(plan)
    if graphs:
        plan.group(is_static, Replayed)
    return plan.schedule()


class TunedNet(nn.Module):
    """Called like the net. It holds a copy of the weights, and computes no gradients. Threads may share it."""

    def __init__(self, net: Net, dtype: torch.dtype, graphs: bool) -> None:
        super().__init__()
        self.net, self.dtype, self.graphs = net, dtype, graphs
        self.schedule, self.nodes = inference_schedule(net, dtype, graphs), net.nodes
        self.training = False

    @torch.no_grad()
    def forward(self, /, *ordered: Tensor | np.ndarray, **named: Tensor | np.ndarray) -> dict[str, Tensor]:
        net = self.net
        with _SETTLING:
            inputs = net.gather_inputs(ordered, named)
            if self.nodes is not net.nodes:  # the net had only assumed its input shapes
                self.schedule, self.nodes = inference_schedule(net, self.dtype, self.graphs), net.nodes
        return {name: y.float().contiguous() for name, y in self.schedule.run(net.checked_inputs(inputs)).items()}
