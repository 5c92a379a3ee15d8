"""Convolution with its bias, ReLU and pooling. A block of tiles goes through every stage while it is in the cache."""
# ruff: noqa: B023  (a kernel's loop body runs once in Python, so its closures cannot outlive their values)

import math
from itertools import product

import torch
from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Value, Variable
from converters.fast.cpu.packing import Filters
from converters.fast.cpu.pooling import first_largest
from converters.fast.cpu.schemes import Scheme
from converters.fast.cpu.tiles import (
    INPUT,
    OUTPUT,
    TILE_FIELDS,
    Images,
    add_outer_product,
    clear,
    corner,
    new_inputs,
    panel_width,
    portion,
    scatter_points,
    tile_stride,
    tile_table,
    whole_vectors,
)
from converters.fast.cpu.transforms import transform
from converters.layers.registry import Shape

_CACHED_FILTERS = 200_000  # floats


def _group_size(across: int) -> int:
    """Tiles in one product. Their sums fill up to three quarters of the registers."""
    return min(machine.vector_unit().registers * 3 // 4 // across, 12)


def _grain(group: int) -> int:
    """A last, partial group is rounded up to a multiple of this."""
    return group // (2 if group % 3 else 3)


def _multiply(
    code: Code,
    across: int,
    unroll: int,
    stride: int,
    points: Pointer,
    vector_stride: Value,
    filters: Pointer,
    sums: Pointer,
    tiles: Value,
    inputs: Value,
) -> None:
    """At one point: (tiles, inputs) times (inputs, a panel of outputs). `unroll` must divide the inputs."""
    lanes, group, panel = code.lanes, _group_size(across), across * code.lanes
    # The next point's filters may be as far away as main memory, so fetching them is spread over all of this work.
    pace = code.integer(panel).ceil_divide(tiles.ceil_divide(group))
    for first in code.loop(tiles, group):
        rows = points + first * stride
        ahead = filters + inputs * (first // group * pace + panel)
        # The last group takes the smallest of a few sizes that holds it.
        grain = _grain(group)
        needed = (tiles - first).at_most(group).ceil_divide(grain) * grain
        for size in range(grain, group + 1, grain):
            with code.when(needed.equals(size)):
                block = [[Variable(code.full(0)) for _ in range(across)] for _ in range(size)]
                for start in code.loop(inputs, lanes):
                    own = rows + start // lanes * vector_stride
                    for lane in code.loop((inputs - start).at_most(lanes), unroll):
                        weights = filters + (start + lane) * panel
                        for step in range(unroll):
                            (ahead + (start + lane + step) * pace).prefetch()
                            # The next point's tiles are fetched too, a row at each step.
                            (own + lane * stride + (step * stride + memory.LINE)).prefetch()
                            add_outer_product(
                                block,
                                [own + lane + (step + row * stride) for row in range(size)],
                                [weights + (step * panel + vector * lanes) for vector in range(across)],
                            )
                for row, vector in product(range(size), range(across)):
                    (sums + first * across * stride + (row * across + vector) * stride).store(block[row][vector].get())


@Kernel
def _convolve(
    code: Code,
    scheme: Scheme,
    across: int,
    ragged_inputs: bool,
    ragged_outputs: bool,
    pool: bool,
    record: bool,
    *,
    x: Pointer,
    y: Pointer,
    choices: Pointer,
    filters: Pointer,
    bias: Pointer,
    has_bias: Value,
    relu: Value,
    table: Pointer,
    tiles: Value,
    block: Value,
    shares: Value,
    dilation: Value,
    height: Value,
    width: Value,
    inputs: Value,
    out_height: Value,
    out_width: Value,
    outputs: Value,
) -> None:
    """A task is one block of tiles and one of `shares` parts of the outputs. A panel is `across` vectors."""
    lanes, panel, side = code.lanes, across * code.lanes, len(scheme.inputs)
    padded, panels = inputs.ceil_divide(lanes) * lanes, outputs.ceil_divide(panel)
    # The points are (vectors of inputs, tiles, points, lanes), and the sums (tiles, vectors of a panel, points, lanes).
    stride = tile_stride(scheme, lanes)
    vector_stride = (block | 1) * stride
    unroll = 1 if ragged_inputs else 2  # with more, LLVM runs out of registers
    zeros = code.scratch
    discarded = zeros + padded.at_least(panels * panel)
    points = discarded + panels * panel
    sums = points + padded // lanes * vector_stride
    clear(code, zeros, padded.at_least(panels * panel))
    bias = bias.where(has_bias > 0, zeros)
    floor = (relu > 0).choose(code.full(0), -math.inf)

    first_tile, share = code.task // shares * block, code.task % shares
    count = (tiles - first_tile).at_most(block)
    table += first_tile * TILE_FIELDS
    source = Images(x, height, width, inputs)
    for tile in code.loop(count):
        window = source.window(*corner(table + tile * TILE_FIELDS, INPUT), len(scheme.inputs[0]), dilation, zeros)
        upcoming = [row[j] + inputs * dilation * scheme.step for row in window for j in new_inputs(scheme)]
        own = points + tile * stride
        scatter_points(code, scheme.inputs, window, inputs, ragged_inputs, own, vector_stride, upcoming)

    halving = 2 if pool else 1
    results = Images(y, out_height.ceil_divide(halving), out_width.ceil_divide(halving), outputs)
    side_of_result = scheme.tile // halving

    def prefetch(tile: Value, index: Value) -> None:
        """While the products keep the arithmetic busy, fetch where this tile's results go."""
        image, top, left = corner(table + tile * TILE_FIELDS, OUTPUT)
        place = (image, top // halving, left // halving)
        results.prefetch(place, range(side_of_result), dilation, index * panel, (index + 1) * panel)

    def finish(tile: Value, first_output: Value) -> None:
        image, top, left = corner(table + tile * TILE_FIELDS, OUTPUT)
        place = (image, top // halving, left // halving, side_of_result, dilation, discarded)
        window, choice_window = results.window(*place), results._replace(start=choices).window(*place)
        for offset in code.loop(panel, lanes):
            channel, first = first_output + offset, sums + (tile * across + offset // lanes) * stride
            mask = code.first_lanes(outputs - channel, ragged_outputs)
            shift = (bias + channel).load(mask)
            held: dict[tuple[int, int], Value] = {}

            def write(i: int, j: int, value: Value) -> None:
                if pool:
                    held[i, j] = ((top + i < out_height) & (left + j < out_width)).choose(value, -math.inf)
                    if not i % 2 == j % 2 == 1:
                        return
                    value, choice = first_largest(code, [held[at] for at in product((i - 1, i), (j - 1, j))])
                    i, j = i // 2, j // 2
                    if record:
                        (choice_window[i][j] + channel).store(choice, mask)
                (window[i][j] + channel).store((value + shift).at_least(floor), mask)

            transform(scheme.outputs, lambda i, j: (first + (i * side + j) * lanes).load(), write)

    for index in portion(code, share, shares, panels):
        for point in code.loop(scheme.points):
            for tile in portion(code, point, scheme.points, count):
                prefetch(tile, index)
            matrix = filters + (index * scheme.points + point) * (inputs | 1) * panel
            rows, totals = points + point * lanes, sums + point * lanes
            _multiply(code, across, unroll, stride, rows, vector_stride, matrix, totals, count, inputs)
        for tile in code.loop(count):
            finish(tile, index * panel)


def _division(
    tiles: int, points: int, inputs: int, outputs: int, panels: int, group: int, threads: int
) -> tuple[int, int]:
    """Tiles in a block, and into how many shares the outputs are cut."""
    # Every block reads all the filters. While they fit the cache that is cheap, and small blocks stay there too.
    if points * inputs * outputs <= _CACHED_FILTERS:
        largest = max(30, 20480 // (points * max(inputs, 32)))
    else:
        largest = 60 if points > 4 else 120

    def time(division: tuple[int, int]) -> float:
        """In units of one tile's product with one panel. Loading a panel costs 8; transforming a tile, 1/2."""
        block, shares = division
        tasks = -(-tiles // block) * shares
        return -(-tasks // threads) * (-(-panels // shares) * (min(block, tiles) + 8) + block / 2)

    blocks = range(group, largest + 1, _grain(group))
    return min(product(blocks, range(1, min(panels, threads) + 1)), key=time)


@remembered
def _prepare(
    shape: Shape,
    scheme: Scheme,
    outputs: int,
    size: Shape,
    pad: int,
    dilation: int,
    has_bias: bool,
    relu: bool,
    pool: bool,
    record: bool,
) -> tuple[Launch, Tensor]:
    batch, inputs, height, width = shape
    lanes, threads = machine.vector_unit().lanes, torch.get_num_threads()
    table = tile_table(scheme, batch, *size, pad, dilation)
    tiles, across = len(table), panel_width(outputs, lanes)
    panels = whole_vectors(outputs, lanes) // across
    block, shares = _division(tiles, scheme.points, inputs, outputs, panels, _group_size(across), threads)
    launch = _convolve.prepare(
        scheme,
        across,
        machine.is_ragged(inputs),
        machine.is_ragged(outputs),
        pool,
        record,
        tasks=-(-tiles // block) * shares,
        scratch=2 * (inputs + outputs + 2 * lanes)
        + (scheme.points | 1) * (block | 1) * (inputs + (1 + across) * lanes),
        has_bias=has_bias,
        relu=relu,
        tiles=tiles,
        block=block,
        shares=shares,
        dilation=dilation,
        height=height,
        width=width,
        inputs=inputs,
        out_height=size[0],
        out_width=size[1],
        outputs=outputs,
    )
    return launch, table


def convolve(
    x: Tensor,
    filters: Filters,
    bias: Tensor | None,
    size: Shape,
    pad: int = 0,
    dilation: int = 1,
    relu: bool = False,
    pool: bool = False,
    record: bool = False,
) -> tuple[Tensor, Tensor]:
    """The result and, with `record`, the pooling's choices. `size` is the height and width before pooling.

    Pooling needs tiles of an even size and no dilation.
    """
    shape, (values, scheme, inputs, outputs) = x.shape, filters
    if shape[1] != inputs:
        raise ValueError(f"expected {inputs} channels, and the bottom has {shape[1]}")
    launch, table = _prepare(shape, scheme, outputs, size, pad, dilation, bias is not None, relu, pool, record)
    y = memory.image(shape[0], outputs, size[0], size[1], pool)
    choices = torch.empty_like(y) if record else y
    launch(x=memory.channels_last(x), y=y, choices=choices, filters=values, bias=bias, table=table)
    return y, choices
