"""The gradient of a convolution's weights: both images go to the scheme's points, and their products come back."""
# ruff: noqa: B023  (a kernel's loop body runs once in Python, so its closures cannot outlive their values)

from itertools import product

import torch
from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Value, Variable
from converters.fast.cpu.schemes import Scheme, transposed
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


@Kernel
def _weight_gradient(
    code: Code,
    scheme: Scheme,
    across: int,
    ragged: bool,
    *,
    x: Pointer,
    gradient: Pointer,
    result: Pointer,
    table: Pointer,
    tiles: Value,
    block: Value,
    parts: Value,
    input_span: Value,
    output_span: Value,
    dilation: Value,
    height: Value,
    width: Value,
    inputs: Value,
    out_height: Value,
    out_width: Value,
    outputs: Value,
) -> None:
    """A task is a span of inputs, a span of outputs and one of `parts` parts of the tiles, which has its own result."""
    lanes, side, panel = code.lanes, len(scheme.inputs), across * code.lanes
    # The most outputs whose sums fit the registers and that divide a vector.
    rows = min(lanes, 1 << (machine.vector_unit().registers * 3 // 4 // across).bit_length() - 1)
    part, spans = code.task % parts, code.task // parts
    first_input = spans % inputs.ceil_divide(input_span) * input_span
    first_output = spans // inputs.ceil_divide(input_span) * output_span
    own_inputs, own_outputs = (inputs - first_input).at_most(input_span), (outputs - first_output).at_most(output_span)

    # Each side is (vectors of channels, tiles, points, lanes), and the sums are (points, panels, outputs, a panel).
    stride = tile_stride(scheme, lanes)
    vector_stride = (block | 1) * stride
    sum_stride = input_span * output_span + lanes
    zeros = code.scratch
    input_points = zeros + input_span + output_span
    output_points = input_points + input_span // lanes * vector_stride
    sums = output_points + output_span // lanes * vector_stride
    clear(code, zeros, input_span + output_span)
    source = Images(x + first_input, height, width, inputs)
    upstream = Images(gradient + first_output, out_height, out_width, outputs)
    sides = (
        (source, INPUT, scheme.inputs, own_inputs, input_points),
        (upstream, OUTPUT, transposed(scheme.outputs), own_outputs, output_points),
    )

    def accumulate(point: Value, count: Value, resume: Value) -> None:
        for channel in code.loop(own_inputs, panel):
            vectors = input_points + point * lanes + channel // lanes * vector_stride
            for output in code.loop(own_outputs, rows):
                scalars = output_points + point * lanes + output // lanes * vector_stride + output % lanes
                first = sums + point * sum_stride + channel * output_span + output * panel
                places = [[first + (row * panel + vector * lanes) for vector in range(across)] for row in range(rows)]
                totals = [[Variable(code.full(0)) for _ in range(across)] for _ in range(rows)]
                for tile in code.loop(count * stride, stride):
                    add_outer_product(
                        totals,
                        [scalars + tile + row for row in range(rows)],
                        [vectors + tile + vector_stride * vector for vector in range(across)],
                    )
                cells = [(places[i][j], totals[i][j]) for i, j in product(range(rows), range(across))]
                with code.when(resume):
                    for place, total in cells:
                        total.set(total.get() + place.load())
                for place, total in cells:
                    place.store(total.get())

    start, stop = part * tiles // parts, (part + 1) * tiles // parts
    for first_tile in code.loop(stop, block, start):
        count = (stop - first_tile).at_most(block)
        for images, field, matrix, channels, points in sides:
            for tile in code.loop(count):
                place = corner(table + (first_tile + tile) * TILE_FIELDS, field)
                window = images.window(*place, len(matrix[0]), dilation, zeros)
                scatter_points(code, matrix, window, channels, ragged, points + tile * stride, vector_stride)
        for point in code.loop(scheme.points):
            # While the products keep the arithmetic busy, fetch the next block.
            for tile in portion(code, point, scheme.points, (stop - first_tile - count).at_most(block)):
                later, zero = table + (first_tile + block + tile) * TILE_FIELDS, code.integer(0)
                source.prefetch(corner(later, INPUT), new_inputs(scheme), dilation, zero, own_inputs)
                upstream.prefetch(corner(later, OUTPUT), range(scheme.tile), dilation, zero, own_outputs)
            accumulate(point, count, first_tile > start)

    for output in code.loop(own_outputs):
        filter_ = result + (part * outputs + first_output + output) * scheme.taps**2 * inputs + first_input
        for offset, mask in code.vectors(own_inputs, ragged):
            first = sums + offset // panel * panel * output_span + output * panel + offset % panel
            transform(
                transposed(scheme.weights),
                lambda i, j: (first + sum_stride * (i * side + j)).load(),
                lambda i, j, value: (filter_ + inputs * (i * scheme.taps + j) + offset).store(value, mask),
            )


@remembered
def _prepare(bottom: Shape, top: Shape, scheme: Scheme, pad: int, dilation: int) -> tuple[Launch, Tensor, int]:
    batch, inputs, height, width = bottom
    _, outputs, out_height, out_width = top
    lanes, threads = machine.vector_unit().lanes, torch.get_num_threads()
    table = tile_table(scheme, batch, out_height, out_width, pad, dilation)
    tiles = table.shape[0]
    # Wider spans transform each tile less often, but their sums leave the cache.
    span, block = (64, 32) if scheme.points > 4 else (256, 64)
    if scheme.points > 4 and min(inputs, outputs) > 64 and tiles > 64:
        span, block = 128, 64
    across = panel_width(inputs, lanes)
    input_span = min(whole_vectors(span, across * lanes) * across, whole_vectors(inputs, lanes)) * lanes
    output_span = min(span, whole_vectors(outputs, lanes) * lanes)
    spans = whole_vectors(inputs, input_span) * whole_vectors(outputs, output_span)
    parts = min(whole_vectors(threads, spans), whole_vectors(tiles, block))
    both = input_span + output_span
    launch = _weight_gradient.prepare(
        scheme,
        across,
        machine.is_ragged(inputs) or machine.is_ragged(outputs),
        tasks=spans * parts,
        scratch=both + (scheme.points | 1) * (both * (block | 1) + input_span * output_span + 3 * lanes),
        tiles=tiles,
        block=block,
        parts=parts,
        input_span=input_span,
        output_span=output_span,
        dilation=dilation,
        height=height,
        width=width,
        inputs=inputs,
        out_height=out_height,
        out_width=out_width,
        outputs=outputs,
    )
    return launch, table, parts


def weight_gradient(x: Tensor, gradient: Tensor, scheme: Scheme, pad: int = 0, dilation: int = 1) -> Tensor:
    """(outputs, inputs, taps, taps), channels-last, from a convolution's bottom and the gradient of its top."""
    bottom, top = x.shape, gradient.shape
    launch, table, parts = _prepare(bottom, top, scheme, pad, dilation)
    outputs = top[1]
    result = memory.image(parts * outputs, bottom[1], scheme.taps, scheme.taps)
    launch(x=memory.channels_last(x), gradient=memory.channels_last(gradient), result=result, table=table)
    return result if parts == 1 else sum(result.split(outputs)[1:], result[:outputs])
