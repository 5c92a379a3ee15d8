"""Which convolutions the native kernels take, and by which scheme at a given size."""

import math
from functools import lru_cache
from typing import NamedTuple

from torch import nn

from converters.fast.cpu import first_layer, schemes
from converters.fast.cpu.schemes import Scheme
from converters.fast.cpu.tiles import tile_starts

# In tiles multiplied by one point's filters: the time to pack those, and to fetch them from main memory.
_PACKING, _FETCHING = 5, 30
# Tiles of 5x5 overflow the registers. Each of their two transforms then costs as much as so many more channels.
_LARGE_TRANSFORM = 10


class Geometry(NamedTuple):
    taps: int
    stride: int
    pad: int
    dilation: int
    transposed: bool

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        if self.transposed:
            return height * self.stride, width * self.stride
        reach = self.dilation * (self.taps - 1) + 1 - 2 * self.pad
        if min(height, width) < reach:
            raise ValueError(f"a bottom of {height} x {width} is too small for the kernel")
        return (height - reach) // self.stride + 1, (width - reach) // self.stride + 1

    def suits_first_layer(self, inputs: int) -> bool:
        return inputs <= first_layer.MAX_CHANNELS and (self.taps, self.stride, self.dilation) == (3, 1, 1)

    @property
    def can_pool(self) -> bool:
        """Whether every scheme has tiles that 2x2 windows divide."""
        return self.taps in (3, 5) and self.stride == self.dilation == 1 and not self.transposed


def geometry_of(module: nn.Conv2d | nn.ConvTranspose2d) -> Geometry | None:
    """None where no kernel fits."""
    pairs = (module.kernel_size, module.stride, module.padding, module.dilation)
    if module.groups > 1 or module.padding_mode != "zeros" or any(len(set(pair)) > 1 for pair in pairs):
        return None
    taps, stride, pad, dilation = (int(pair[0]) for pair in pairs)
    if module.transposed:
        fits = taps == stride == 2 and pad == 0 and dilation == 1 and not any(module.output_padding)
    else:
        fits = taps == 1 or (taps in (3, 5) and stride == 1)
    return Geometry(taps, stride, pad, dilation, module.transposed) if fits else None


def square_pooling(operation: object) -> tuple[int, int, int] | None:
    """The kernel, stride and padding of a max pooling that the native kernel takes."""
    if type(operation) is not nn.MaxPool2d or not operation.ceil_mode:
        return None
    match operation.kernel_size, operation.stride, operation.padding:
        case int(kernel), int(stride), int(pad) if kernel <= 3:
            return kernel, stride, pad
    return None


def _candidates(geometry: Geometry) -> list[Scheme]:
    if geometry.transposed:
        return [schemes.spreading(geometry.taps)]
    if geometry.taps == 1:
        return [schemes.direct(1, geometry.stride)]
    return [schemes.winograd(tile, geometry.taps) for tile in (4, 2) if tile + geometry.taps <= 7]


def _tiles(scheme: Scheme, geometry: Geometry, batch: int, size: tuple[int, int]) -> int:
    return batch * math.prod(len(tile_starts(scheme, side, geometry.dilation)) for side in size)


@lru_cache(maxsize=1024)
def training_scheme(geometry: Geometry, batch: int, size: tuple[int, int]) -> Scheme:
    """The fastest for an output of this size, where the filters are packed for every pass."""
    return min(_candidates(geometry), key=lambda one: one.points * (_tiles(one, geometry, batch, size) + _PACKING))


@lru_cache(maxsize=1024)
def inference_scheme(
    geometry: Geometry, batch: int, size: tuple[int, int], channels: tuple[int, int], pool: bool
) -> Scheme:
    """The fastest where packed filters arrive during the products. On a small map, fewer points beat fewer products."""
    plain = [] if pool or geometry.transposed else [schemes.direct(geometry.taps, geometry.stride)]
    large = [schemes.winograd(5, 3)] if geometry.taps == 3 and not pool else []

    def cost(scheme: Scheme) -> float:
        transforms = sum(_LARGE_TRANSFORM / count for count in channels) if scheme in large else 0
        return scheme.points * math.hypot(_tiles(scheme, geometry, batch, size), _FETCHING) * (1 + transforms)

    return min(_candidates(geometry) + plain + large, key=cost)
