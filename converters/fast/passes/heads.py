"""A pass that makes one step of the Permute, Flatten and Concat layers that collect an SSD's predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from converters.fast.passes.plan import Plan
from converters.graph.execution import Step
from converters.layers.shape import Concat, Permute, Reshape


@dataclass(eq=False)
class Heads:
    """Lists the values of several (N, C, H, W) maps, pixel by pixel and one map after another, as (N, values)."""

    def __call__(self, *maps: Tensor) -> Tensor:
        return torch.cat([x.permute(0, 2, 3, 1).flatten(1) for x in maps], 1)


def _row_shape(operation: object) -> tuple[int, ...] | None:
    """Return the axes after the second of a step that flattens each image, whole or into rows. None for any other."""
    if isinstance(operation, nn.Flatten):
        return () if (operation.start_dim, operation.end_dim) == (1, 3) else None
    if isinstance(operation, Reshape) and (operation.start, operation.end, *operation.dims[:2]) == (0, 4, 0, -1):
        return operation.dims[2:] if all(operation.dims[2:]) else None
    return None


def fuse_heads(plan: Plan) -> None:
    chains = {}  # from a flattened value to the steps that made it of a map
    for permute in plan.of_type(Permute):
        flatten = plan.sole_reader(permute)
        assert isinstance(permute.operation, Permute)
        if permute.operation.order == (0, 2, 3, 1) and flatten and _row_shape(flatten.operation) is not None:
            chains[flatten.writes[0]] = (permute, flatten)
    for concat in plan.of_type(Concat):
        assert isinstance(concat.operation, Concat)
        own = [chains[value] for value in concat.reads if value in chains]
        if concat.operation.axis != 1 or len(own) < len(concat.reads):
            continue
        if any(plan.sole_reader(flatten) is not concat for _, flatten in own):
            continue
        concat.operation, concat.reads = Heads(), [permute.reads[0] for permute, _ in own]
        if row := _row_shape(own[0][1].operation):
            flat = max(plan.shapes) + 1
            plan.shapes[flat] = (plan.shapes[concat.writes[0]][0], -1)
            reshape = Step(Reshape((0, -1, *row), 0, 2), [flat], concat.writes, concat.node)
            plan.steps.insert(plan.steps.index(concat) + 1, reshape)
            concat.writes = [flat]
        plan.steps = [step for step in plan.steps if not any(step in chain for chain in own)]
