"""Packing filters: laying them out, transformed if need be, in the order in which a convolution reads them."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from converters.fast.cpu import machine
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.products import panel_vectors
from converters.fast.cpu.kernels.schemes import Scheme
from converters.fast.cpu.kernels.transforms import transform
from converters.fast.cpu.language import Code, Images, Number, Pointer, Value, ceil_divide
from converters.fast.cpu.memory import Buffer, Image
from converters.fast.cpu.schedule import Schedule


@dataclass
class FilterLayout(Generic[Number]):
    """Packed filters are (panels of outputs, points, inputs, outputs of a panel). A direct sum's points are taps."""

    points: Number
    inputs: Number
    panel: Number  # outputs in a panel
    spaced: bool  # an odd number of rows keeps the points in different sets of the cache

    @property
    def point_stride(self) -> Number:
        return (self.inputs | 1 if self.spaced else self.inputs) * self.panel

    def offset(self, panel: Number, point: Number | int = 0) -> Number:
        """Return where a matrix starts. For the panel after the last, that is the size of the whole."""
        return (panel * self.points + point) * self.point_stride


class Filters(NamedTuple):
    """Packed filters, for a Winograd scheme or, without one, for the direct sum."""

    values: Buffer
    scheme: Scheme | None
    shape: tuple[int, ...]  # outputs, inputs, rows and columns of taps


@Kernel
def _pack(
    code: Code, scheme: Scheme | None, swapped: bool, *, weight: Images, packed: Pointer, vectors: Value, panels: Value
) -> None:
    """The weight is (outputs, inputs, H, W), with the first two `swapped` or not. A panel is so many `vectors`."""
    lanes, taps = code.lanes, weight.height * weight.width
    inputs = weight.batch if swapped else weight.channels
    layout = FilterLayout(code.integer(scheme.points) if scheme else taps, inputs, vectors * lanes, scheme is not None)
    squares = ceil_divide(inputs, lanes)
    for index in code.share(panels * squares * vectors):
        # The vectors of a panel share cache lines, so they come right after each other.
        vector, first_input, own_panel = (
            index % vectors,
            index // vectors % squares * lanes,
            index // (vectors * squares),
        )
        first_output, panel = (own_panel * vectors + vector) * lanes, packed + layout.offset(own_panel) + vector * lanes
        # A square of inputs and outputs goes to the scratch memory as (taps, inputs, outputs).
        first, channel = (first_input, first_output) if swapped else (first_output, first_input)
        mask = code.first_lanes(weight.channels - channel)
        for row in code.loop(weight.height):
            for column in code.loop(weight.width):
                pixels = [weight.pixel((first + i).at_most(weight.batch - 1), row, column) for i in range(lanes)]
                square = [(pixel + channel).load(mask) for pixel in pixels]
                for lane_index, values in enumerate(square if swapped else code.transpose(square)):
                    (code.scratch + ((row * weight.width + column) * lanes + lane_index) * lanes).store(values)
        for lane in code.loop((inputs - first_input).at_most(lanes)):
            source, target = code.scratch + lane * lanes, panel + (first_input + lane) * layout.panel
            if scheme:
                transform(
                    scheme.weights,
                    lambda i, j: (source + (i * scheme.taps + j) * lanes * lanes).load(),
                    lambda i, j, value: (target + layout.point_stride * (i * scheme.side + j)).store(value),
                )
            else:
                for tap in code.loop(taps):
                    (target + layout.point_stride * tap).store((source + tap * (lanes * lanes)).load())


def pack(schedule: Schedule, weight: Image, scheme: Scheme | None, swapped: bool = False) -> Filters:
    """Pack a channels-last weight of (outputs, inputs, H, W), or if `swapped` of (inputs, outputs, H, W)."""
    (outputs, inputs), taps = weight.shape[1::-1] if swapped else weight.shape[:2], weight.shape[2] * weight.shape[3]
    lanes, vectors = machine.lanes(), panel_vectors(outputs)
    layout = FilterLayout(scheme.points if scheme else taps, inputs, vectors * lanes, scheme is not None)
    panels = ceil_divide(outputs, layout.panel)
    packed = Buffer(layout.offset(panels))
    arguments: dict[str, Any] = {"weight": weight, "packed": packed, "vectors": vectors, "panels": panels}
    tasks = min(ceil_divide(packed.size, 1 << 14), 64) or 1
    schedule.launch(_pack, scheme, swapped, tasks=tasks, scratch=taps * lanes * lanes, **arguments)
    return Filters(packed, scheme, (outputs, inputs, *weight.size))
