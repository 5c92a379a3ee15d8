"""`Builder`: a schedule under construction that also knows the layers' weights and how to run backward."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from converters.fast.cpu import memory
from converters.fast.cpu.kernels import copies, elementwise, packing
from converters.fast.cpu.kernels.packing import Filters
from converters.fast.cpu.kernels.schemes import Scheme
from converters.fast.cpu.memory import Buffer, Image
from converters.fast.cpu.schedule import Schedule

Getter: TypeAlias = Callable[[], Sequence[Tensor | None]]


class Unsupported(ValueError):
    """The kernels cannot take these bottoms. PyTorch then runs the layers, and reports any fault in the bottoms."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


class _Derivative(NamedTuple):
    tops: Sequence[Image]
    sources: Sequence[Image]
    rule: Callable[..., Sequence[Image]]  # from the tops' gradients to the sources'


def as_image(x: Tensor) -> Tensor:
    """View a tensor of up to two axes as (N, C, 1, 1), and one with a single axis as (1, C, 1, 1)."""
    return x if x.ndim == 4 else x[:, :, None, None] if x.ndim == 2 else x.reshape(1, -1, 1, 1)


class Builder(Schedule):
    """In inference, weights are constants, and what is made of them is kept in `constants` for every input shape.

    In training, `constants` is None. Weights are then arguments of the schedule, which `getters` fetch for each run.
    """

    def __init__(self, constants: dict[Hashable, Any] | None) -> None:
        super().__init__()
        self.constants = constants
        self.owner: Hashable = None  # the step that is being lowered
        self.getters: list[Getter] = []
        self.blob_images: list[Image] = []  # one for each tensor that the getters return
        self.variables: set[Image] = set()  # the images that need a gradient
        self.pixel_sums: dict[Image, Image] = {}  # of those gradients for which an earlier kernel already has them
        self._derivatives: list[_Derivative] = []

    @property
    def training(self) -> bool:
        return self.constants is None

    def once(self, name: Hashable, make: Callable[[], Any]) -> Any:
        """In inference, make one of this step's constants unless an earlier schedule has."""
        assert self.constants is not None
        if (self.owner, name) not in self.constants:
            self.constants[self.owner, name] = make()
        return self.constants[self.owner, name]

    def blobs(self, getter: Getter, name: str = "blobs") -> list[Any]:
        """Return an image, or None, for each tensor of a step's weights. Filters must be channels-last."""
        if not self.training:
            return list(self.once(name, lambda: [x if x is None else _constant(x) for x in getter()]))
        self.getters.append(getter)
        return [x if x is None else self._blob(x) for x in getter()]

    def _blob(self, x: Tensor) -> Image:
        view = as_image(memory.checked(x))
        require(view.is_contiguous(memory_format=torch.channels_last))
        _, channels, height, width = view.shape
        image = self.argument(view.shape, (channels * height * width, 1, channels * width, channels))
        self.blob_images.append(image)
        if x.requires_grad:
            self.variables.add(image)
        return image

    def vector(self, blob: Image, channels: int) -> Image:
        """Return a blob of one value for each channel, or one for all, as an image that has whole vectors."""
        require(blob.channels in (1, channels))
        if self.training or blob.channels < channels:
            return copies.copy(self, blob.expand((1, channels, 1, 1)), memory.image((1, channels, 1, 1)))
        return blob

    def filled(self, value: float, shape: Sequence[int]) -> Image:
        """Return a constant image with this value everywhere."""
        return memory.padded_constant(torch.full((1, shape[1], 1, 1), value, dtype=torch.float32)).expand(tuple(shape))

    def filters(self, weight: Image, scheme: Scheme | None, swapped: bool = False) -> Filters:
        """Pack a view of this step's weights: on every run in training, and just once in inference."""
        if self.training:
            return packing.pack(self, weight, scheme, swapped)

        def pack_now() -> Filters:
            filters = packing.pack(schedule := Schedule(), weight, scheme, swapped)
            filters.values.constant = memory.floats(filters.values.size, zeros=False)
            schedule.run_once()
            return filters

        return self.once((weight.shape, weight.origin, weight.steps, scheme, swapped), pack_now)  # type: ignore[no-any-return]

    def forward_only(self, *sources: Image | None) -> None:
        """State that a step has no backward pass."""
        require(self.variables.isdisjoint(sources))

    def derive(self, top: Image, source: Image | None, rule: Callable[[Image], Image]) -> None:
        """State how the gradient of `source` follows from that of `top`. It is used only if the source needs one."""
        if source is not None:
            self.derive_many([top], [source], lambda gradient: [rule(gradient)])

    def derive_many(
        self, tops: Sequence[Image], sources: Sequence[Image], rule: Callable[..., Sequence[Image]]
    ) -> None:
        """Like `derive`, for a rule that takes or gives several gradients.

        A blob's gradient is given as a batch of parts to be added up, with filters as (parts, inputs, outputs, taps).
        """
        if not self.variables.isdisjoint(sources):
            self.variables.update(tops)
            self._derivatives.append(_Derivative(tops, sources, rule))

    def backward(self, gradients: dict[Image, Image], targets: dict[Image, Buffer]) -> set[Image]:
        """Add the backward pass, which completes `gradients`. Blobs' gradients go to `targets`; return those blobs."""
        reached = set()
        for tops, sources, rule in reversed(self._derivatives):
            if gradients.keys().isdisjoint(tops):
                continue
            results = rule(*(gradients.get(top) or self.filled(0, top.shape) for top in tops))
            for source, result in zip(sources, results, strict=True):
                if source in targets:
                    _, inputs, outputs, taps = result.shape
                    dense = replace(targets[source], strides=(0, 1, taps * inputs, inputs))
                    copies.add_up(self, result, Image(dense, (1, inputs, outputs, taps)))
                    reached.add(source)
                elif source in self.variables:
                    self.accumulate(gradients, source, result)
        return reached

    def accumulate(self, gradients: dict[Image, Image], source: Image, gradient: Image) -> None:
        earlier = gradients.get(source)
        gradients[source] = elementwise.apply(self, elementwise.add, earlier, gradient) if earlier else gradient


def _constant(x: Tensor) -> Image:
    if x.ndim == 4:
        return memory.constant(x.detach().contiguous(memory_format=torch.channels_last))
    return memory.padded_constant(as_image(x))
