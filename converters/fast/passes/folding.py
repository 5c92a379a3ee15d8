"""An inference pass that folds BatchNorm, BN and Scale layers into the weights of the convolution before them."""

import copy

import torch
from torch import Tensor, nn

from converters.fast.passes.fusion import is_channel_scale
from converters.fast.passes.plan import Plan
from converters.layers.affine_batch_norm import NvidiaBatchNorm, PspBatchNorm, SegNetBatchNorm
from converters.layers.arithmetic import Scale
from converters.layers.normalization import BatchNorm


def affine_terms(operation: object) -> tuple[Tensor, Tensor] | None:
    """The factor and term of a layer that computes `x * factor + term` for each channel, and None for any other."""
    if isinstance(operation, BatchNorm) and operation.uses_stored_statistics:
        mean, variance = operation.statistics()
        factor = (variance + operation.eps).rsqrt()
        return factor, -mean * factor
    if isinstance(operation, PspBatchNorm) and (operation.frozen or not operation.training):
        factor = operation.weight * (operation.variance + operation.eps).rsqrt()
        return factor.flatten(), (operation.bias - operation.mean * factor).flatten()
    if isinstance(operation, SegNetBatchNorm) and not operation.normalizes:
        return operation.weight.flatten(), operation.bias.flatten()
    if isinstance(operation, NvidiaBatchNorm) and not operation.training and (scale := affine_terms(operation.affine)):
        factor = scale[0] * (operation.variance + operation.eps).rsqrt()
        return factor, scale[1] - operation.mean * factor
    if isinstance(operation, Scale) and is_channel_scale(operation) and operation.weight is not None:
        return operation.weight, torch.zeros_like(operation.weight) if operation.bias is None else operation.bias
    return None


def copy_weights(plan: Plan) -> None:
    """Give the plan weights of its own, so that it may change them and later training does not."""
    for step in plan.steps:
        if step.operation is step.node.module and step.node.blobs:
            # Filters go straight into the layout that the kernels read, which spares a second copy of them all.
            filters = {
                id(weight): nn.Parameter(weight.detach().clone(memory_format=torch.channels_last))
                for weight in step.node.blobs
                if isinstance(step.operation, nn.Conv2d | nn.ConvTranspose2d) and weight.ndim == 4
            }
            step.operation = copy.deepcopy(step.operation, filters)


@torch.no_grad()
def fold_affine_layers(plan: Plan) -> None:
    for step in [*plan.of_type(nn.Conv2d), *plan.of_type(nn.ConvTranspose2d)]:
        module = step.operation
        assert isinstance(module, nn.Conv2d | nn.ConvTranspose2d)
        weight, bias = module.weight.data, module.bias
        while (reader := plan.sole_reader(step)) and (affine := affine_terms(reader.operation)):
            factor, term = affine
            if module.transposed:  # (inputs, outputs of a group, ...)
                by_group = weight.unflatten(0, (module.groups, -1))
                by_group *= factor.reshape(module.groups, 1, -1, 1, 1)
            else:
                weight *= factor.reshape(-1, 1, 1, 1)
            bias = module.bias = nn.Parameter(term.clone() if bias is None else bias * factor + term)
            plan.absorb(step, reader)
