"""Filters, transformed and laid out in the order in which the convolution kernel reads them."""
# ruff: noqa: B023  (a kernel's loop body runs once in Python, so its closures cannot outlive their values)

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Value
from converters.fast.cpu.schemes import Scheme
from converters.fast.cpu.tiles import panel_width, whole_vectors
from converters.fast.cpu.transforms import transform


class Filters(NamedTuple):
    """`values` is (panels of outputs, points, inputs | 1, outputs of a panel); odd strides spare the cache."""

    values: Tensor
    scheme: Scheme
    inputs: int
    outputs: int


@Kernel
def _pack(
    code: Code,
    scheme: Scheme,
    outputs_first: bool,
    *,
    weight: Pointer,
    packed: Pointer,
    inputs: Value,
    outputs: Value,
    width: Value,
    first_tap: Value,
    tap_step: Value,
) -> None:
    """A task is one vector of outputs. The weight is (outputs, taps, inputs), or else (inputs, taps, outputs)."""
    lanes, taps, side = code.lanes, scheme.taps**2, len(scheme.weights)
    first_output = code.task * lanes
    point_stride = (inputs | 1) * width * lanes
    panel = packed + code.task // width * scheme.points * point_stride + code.task % width * lanes
    for first_input in code.loop(inputs, lanes):
        if outputs_first:
            mask = code.first_lanes(inputs - first_input)
            for tap in code.loop(taps):
                rows = [(first_output + i).at_most(outputs - 1) * taps + tap for i in range(lanes)]
                columns = code.transpose([(weight + row * inputs + first_input).load(mask) for row in rows])
                for index, column in enumerate(columns):
                    (code.scratch + (tap + index * taps) * lanes).store(column)
        for lane in code.loop((inputs - first_input).at_most(lanes)):

            def read(i: int, j: int) -> Value:
                tap = first_tap + tap_step * (i * scheme.taps + j)
                if outputs_first:
                    return (code.scratch + (lane * taps + tap) * lanes).load()
                row = weight + ((first_input + lane) * taps + tap) * outputs
                return (row + first_output).load(code.first_lanes(outputs - first_output))

            first = panel + (first_input + lane) * width * lanes
            transform(scheme.weights, read, lambda i, j, value: (first + point_stride * (i * side + j)).store(value))


@remembered
def _prepare(scheme: Scheme, outputs_first: bool, flip: bool, inputs: int, outputs: int) -> tuple[Launch, int]:
    lanes, taps = machine.vector_unit().lanes, scheme.taps**2
    vectors = whole_vectors(outputs, lanes)
    launch = _pack.prepare(
        scheme,
        outputs_first,
        tasks=vectors,
        scratch=taps * lanes * lanes,
        inputs=inputs,
        outputs=outputs,
        width=panel_width(outputs, lanes),
        first_tap=taps - 1 if flip else 0,
        tap_step=-1 if flip else 1,
    )
    return launch, vectors * lanes * scheme.points * (inputs | 1)


def pack(
    weight: Tensor,
    scheme: Scheme,
    outputs_first: bool = True,
    flip: bool = False,
    allocate: Callable[[int], Tensor] = memory.floats,
) -> Filters:
    """From (outputs, inputs, taps, taps), or with the first two exchanged. `flip` turns each filter by 180 degrees."""
    first, second, _, _ = weight.shape
    outputs, inputs = (first, second) if outputs_first else (second, first)
    launch, size = _prepare(scheme, outputs_first, flip, inputs, outputs)
    packed = allocate(size)
    launch(weight=memory.channels_last(weight), packed=packed)
    return Filters(packed, scheme, inputs, outputs)
