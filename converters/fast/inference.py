"""The tuned inference path."""

import numpy as np
import torch
from torch import Tensor, nn

from converters.fast.cpu.detection import SparseDetectionOutput
from converters.fast.cpu.partition import use_native_kernels
from converters.fast.cuda.checked import CheckedInference, with_continuous_blobs
from converters.fast.cuda.replay import Replayed
from converters.fast.passes.folding import copy_weights, fold_affine_layers
from converters.fast.passes.fusion import Convolution, fuse_convolutions, fuse_norms, fuse_sums
from converters.fast.passes.plan import Plan, is_static
from converters.fast.passes.precision import mix_precisions
from converters.layers.detection_output import DetectionOutput
from converters.net import Net


class TunedNet(nn.Module):
    """A faster stand-in for a net, with a copy of its weights and no gradients. Threads may share it."""

    def __init__(self, net: Net, dtype: torch.dtype, graphs: bool) -> None:
        """`graphs` asks for the GPU's path, with CUDA graphs and checks. Without it, float32 runs on our kernels."""
        super().__init__()
        plan = Plan(with_continuous_blobs(net.graph)[0] if graphs else net.graph)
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
            use_native_kernels(plan, training=False)
        if graphs:
            plan.group(is_static, Replayed)
        self.net, self.program, self.training = net, plan.program(), False
        self.checked = CheckedInference(net, self.program.run, dtype) if graphs else None

    @torch.no_grad()
    def forward(self, /, *ordered: Tensor | np.ndarray, **named: Tensor | np.ndarray) -> dict[str, Tensor]:
        inputs = self.net.checked_inputs(self.net.gather_inputs(ordered, named))
        blobs = self.program.run(inputs) if self.checked is None else self.checked(**inputs)
        return {name: blobs[name].float().contiguous() for name in self.net.outputs}
