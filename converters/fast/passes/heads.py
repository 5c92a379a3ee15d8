"""A pass that makes one step of the Permute, Flatten and Concat layers that collect an SSD's predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from converters.fast.passes.plan import Plan
from converters.graph.execution import Step
from converters.layers.shape import Concat, Permute, Reshape


@dataclass(eq=False)
class Heads:
    """Lists the values of several (N, C, H, W) maps, pixel by pixel and one map after another, as (N, values).

    With `one_row`, as after a Reshape to a batch of 1, each map's images all go into the same row.
    """

    one_row: bool

    def __call__(self, *maps: Tensor) -> Tensor:
        return torch.cat([x.permute(0, 2, 3, 1).reshape(1 if self.one_row else len(x), -1) for x in maps], 1)


def _flat_dims(operation: object) -> tuple[int, ...] | None:
    """Return Reshape's dims for a step that flattens images, whole or into rows of one length. Otherwise None."""
    if isinstance(operation, nn.Flatten):
        return (0, -1) if (operation.start_dim, operation.end_dim) == (1, 3) else None
    if isinstance(operation, Reshape) and (operation.start, operation.end) == (0, 4):
        return operation.dims if operation.dims[:2] in ((0, -1), (1, -1)) and all(operation.dims[2:]) else None
    return None


def fuse_heads(plan: Plan) -> None:
    chains = {}  # from a flattened value to the steps that made it of a map
    for permute in plan.of_type(Permute):
        flatten = plan.sole_reader(permute)
        assert isinstance(permute.operation, Permute)
        if permute.operation.order == (0, 2, 3, 1) and flatten and _flat_dims(flatten.operation):
            chains[flatten.writes[0]] = (permute, flatten)
    for concat in plan.of_type(Concat):
        assert isinstance(concat.operation, Concat)
        own = [chains[value] for value in concat.reads if value in chains]
        if concat.operation.axis != 1 or len(own) < len(concat.reads):
            continue
        dims, *other_dims = {_flat_dims(flatten.operation) or () for _, flatten in own}
        if other_dims or any(plan.sole_reader(flatten) is not concat for _, flatten in own):
            continue
        concat.operation, concat.reads = Heads(one_row=dims[0] == 1), [permute.reads[0] for permute, _ in own]
        if row := dims[2:]:
            flat = max(plan.shapes) + 1
            plan.shapes[flat] = (plan.shapes[concat.writes[0]][0], -1)
            reshape = Step(Reshape((0, -1, *row), 0, 2), [flat], concat.writes, concat.node)
            plan.steps.insert(plan.steps.index(concat) + 1, reshape)
            concat.writes = [flat]
        plan.steps = [step for step in plan.steps if not any(step in chain for chain in own)]
