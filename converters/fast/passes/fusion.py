"""Passes that fuse neighbouring layers into one step. Each fused step also runs in plain PyTorch, without kernels."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from converters.fast.passes.plan import Plan
from converters.graph.execution import Step
from converters.layers.arithmetic import Eltwise, Scale
from converters.layers.normalization import BatchNorm


@dataclass(eq=False)
class Convolution:
    """Convolutions with the same bottom and geometry, run as one, with an optional ReLU and 2x2 max pooling after."""

    members: list[nn.Conv2d | nn.ConvTranspose2d]
    relu: bool = False
    pool: bool = False
    dtype: torch.dtype = torch.float32
    widths: list[int] = field(init=False)
    frozen: tuple[Tensor, Tensor | None] | None = None

    def __post_init__(self) -> None:
        self.widths = [member.out_channels for member in self.members]

    def weights(self) -> tuple[Tensor, Tensor | None]:
        first = self.members[0]
        if self.frozen is not None:
            return self.frozen
        if len(self.members) == 1:
            return first.weight, first.bias
        biases = [member.bias for member in self.members if member.bias is not None]
        return torch.cat([member.weight for member in self.members]), torch.cat(biases) if biases else None

    @torch.no_grad()
    def freeze(self) -> None:
        """Join and convert the weights once, since they will not change."""
        weight, bias = self.weights()
        self.frozen = weight.to(self.dtype), None if bias is None else bias.to(self.dtype)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        first = self.members[0]
        geometry = (first.stride, first.padding, first.dilation, first.transposed, first.output_padding, first.groups)
        return torch.convolution(x, weight, bias, *geometry)  # type: ignore[arg-type]

    def split(self, y: Tensor) -> Tensor | tuple[Tensor, ...]:
        return y if len(self.widths) == 1 else y.split(self.widths, 1)

    def __call__(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        weight, bias = self.weights()
        x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        y = self.convolve(x, weight.to(self.dtype), None if bias is None else bias.to(self.dtype))
        return self.split(_relu_and_pool(y, self.relu, self.pool))


@dataclass(eq=False)
class ScaledNorm:
    """BatchNorm and Scale as one step, with an optional ReLU and 2x2 max pooling after."""

    norm: BatchNorm
    scale: Scale
    relu: bool = False
    pool: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        return _relu_and_pool(self.norm(x, self.scale.weight, self.scale.bias), self.relu, self.pool)


@dataclass(eq=False)
class Rectified:
    """An Eltwise followed by an in-place ReLU."""

    eltwise: Eltwise

    def __call__(self, *bottoms: Tensor) -> Tensor:
        return self.eltwise(*bottoms).relu_()


def _relu_and_pool(y: Tensor, relu: bool, pool: bool) -> Tensor:
    if pool:  # the two commute, and this way round the ReLU has a quarter of the values
        y = nn.functional.max_pool2d(y, 2, ceil_mode=True)
    return y.relu_() if relu else y


def is_channel_scale(operation: object) -> bool:
    return type(operation) is Scale and operation.axis == 1 and getattr(operation.weight, "ndim", 0) == 1


def is_halving_pool(operation: object) -> bool:
    return type(operation) is nn.MaxPool2d and (
        (operation.kernel_size, operation.stride, operation.padding, operation.ceil_mode) == (2, 2, 0, True)
    )


def _is_relu(operation: object) -> bool:
    return type(operation) is nn.ReLU


def _absorb(plan: Plan, step: Step, fits: Callable[[object], bool]) -> bool:
    reader = plan.sole_reader(step)
    if reader is None or not fits(reader.operation):
        return False
    plan.absorb(step, reader)
    return True


def _absorb_relu_and_pool(plan: Plan, step: Step) -> tuple[bool, bool]:
    """Fuse a following ReLU, then a following 2x2 max pooling, into the step. Returns whether each was there."""
    return _absorb(plan, step, _is_relu), _absorb(plan, step, is_halving_pool)


def fuse_norms(plan: Plan) -> None:
    for step in plan.of_type(BatchNorm):
        reader = plan.sole_reader(step)
        if reader and is_channel_scale(reader.operation):
            assert isinstance(step.operation, BatchNorm) and isinstance(reader.operation, Scale)
            plan.absorb(step, reader)
            step.operation = ScaledNorm(step.operation, reader.operation, *_absorb_relu_and_pool(plan, step))


def fuse_sums(plan: Plan) -> None:
    for step in plan.of_type(Eltwise):
        if isinstance(step.operation, Eltwise) and _absorb(plan, step, _is_relu):
            step.operation = Rectified(step.operation)


def fuse_convolutions(plan: Plan, dtype: torch.dtype) -> None:
    """Turn every plain 2-D convolution into a `Convolution`, and merge those that read the same bottom."""
    siblings: dict[object, list[Step]] = defaultdict(list)
    for step in [*plan.of_type(nn.Conv2d), *plan.of_type(nn.ConvTranspose2d)]:
        module = step.operation
        assert isinstance(module, nn.Conv2d | nn.ConvTranspose2d)
        fused = step.operation = Convolution([module], *_absorb_relu_and_pool(plan, step), dtype=dtype)
        # Only narrow ones, such as a detector's heads, gain: alone they leave most SIMD lanes empty.
        if not (module.transposed or fused.pool or fused.relu) and module.groups == 1 and module.out_channels <= 128:
            reader = plan.sole_reader(step)
            if reader is None or type(reader.operation) is not ScaledNorm:
                geometry = (module.kernel_size, module.stride, module.padding, module.dilation, module.bias is None)
                siblings[step.reads[0], geometry].append(step)
    for first, *others in siblings.values():
        members = [step.operation.members[0] for step in (first, *others)]  # type: ignore[attr-defined]
        first.operation = Convolution(members, dtype=dtype)
        for step in others:
            first.writes += step.writes
            plan.steps.remove(step)
