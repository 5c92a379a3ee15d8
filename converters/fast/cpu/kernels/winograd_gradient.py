"""The gradient of a Winograd convolution's weights: both images are transformed, multiplied and transformed back."""

from itertools import pairwise, product
from typing import Generic

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.products import add_outer_product, block_rows, panel_vectors
from converters.fast.cpu.kernels.schemes import Scheme, transposed
from converters.fast.cpu.kernels.tiles import (
    CHUNK,
    Grid,
    GridCode,
    PointLayout,
    prefetch_tile,
    read_corner,
    tiles_along,
    transform_tile,
    worth_prefetching,
)
from converters.fast.cpu.kernels.transforms import transform
from converters.fast.cpu.language import Code, Images, Number, Value, Variable, ceil_divide, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Axes, Image
from converters.fast.cpu.schedule import Schedule


class _Scratch(Generic[Number]):
    """The offsets of the parts of a thread's scratch memory, and its size."""

    def __init__(self, scheme: Scheme, wide: bool, block: Number, inputs: Number, outputs: Number, panel: int) -> None:
        self.input_layout: PointLayout[Number] = PointLayout(scheme, wide, block, inputs)
        self.output_layout: PointLayout[Number] = PointLayout(scheme, wide, block, outputs)
        self.outputs: Number = outputs
        self.panel = panel
        self.zeros, self.corners = 0, CHUNK  # the corners are those of this block's tiles and the next one's
        self.input_points: Number = round_up(block * 6, LINE) + self.corners
        self.output_points: Number = self.input_points + self.input_layout.size
        self.sums: Number = self.output_points + self.output_layout.size
        self.point_stride: Number = inputs * outputs + LINE
        self.size: Number = self.sums + self.point_stride * scheme.points

    def sum_offset(self, point: Number | int, channel: Number, output: Number) -> Number:
        """The sums are (points, panels of inputs, outputs, inputs of a panel)."""
        within = (channel // self.panel * self.outputs + output) * self.panel + channel % self.panel
        return self.sums + self.point_stride * point + within


def _accumulate(
    code: Code,
    vectors: int,
    scratch: _Scratch[Value],
    point: Value,
    tiles: Value,
    sizes: tuple[Value, Value],
    resume: Value,
) -> None:
    """At one point, multiply (outputs, tiles) by (tiles, inputs). Add the result to the sums if they `resume`."""
    lanes, stride = code.lanes, scratch.input_layout.tile_stride
    blocks = ceil_divide(LINE, block_rows(vectors))  # into which a cache line of outputs is cut
    for channel in code.loop(sizes[0], vectors * lanes):
        offsets = (scratch.input_layout.offset(channel + vector * lanes, point=point) for vector in range(vectors))
        columns = [code.scratch + scratch.input_points + offset for offset in offsets]
        for output in code.loop(sizes[1], LINE):
            scalars = code.scratch + scratch.output_points + scratch.output_layout.offset(output, point=point)
            first = code.scratch + scratch.sum_offset(point, channel, output)
            for start, stop in pairwise(LINE * index // blocks for index in range(blocks + 1)):
                with code.when(output + start < sizes[1]):
                    totals = [[Variable(code.full(0)) for _ in columns] for _ in range(start, stop)]
                    cells = [
                        (first + (row * vectors + vector) * lanes, totals[row - start][vector])
                        for row, vector in product(range(start, stop), range(vectors))
                    ]
                    for place, _ in cells[:: LINE // lanes]:
                        place.prefetch()
                    for tile in code.loop(tiles * stride, stride):
                        rows = [scalars + tile + row for row in range(start, stop)]
                        add_outer_product(totals, rows, [column + tile for column in columns])
                    with code.when(resume):
                        for place, total in cells:
                            total.set(total.get() + place.load())
                    for place, total in cells:
                        place.store(total.get())


@Kernel
def _weight_gradient(
    code: Code,
    scheme: Scheme,
    wide: bool,
    vectors: int,
    *,
    x: Images,
    dy: Images,
    result: Images,
    grid: GridCode,
    block: Value,
    input_span: Value,
    output_span: Value,
    prefetch: Value,
) -> None:
    """A task is a span of inputs, a span of outputs and a part of the tiles.

    The result is (parts, inputs, outputs, taps).
    """
    scratch = _Scratch(scheme, wide, block, input_span, output_span, vectors * code.lanes)
    zeros, corners = code.scratch + scratch.zeros, code.scratch + scratch.corners
    part, spans, input_spans = code.task % result.batch, code.task // result.batch, ceil_divide(x.channels, input_span)
    first_input, first_output = spans % input_spans * input_span, spans // input_spans * output_span
    x = x._replace(start=x.start + first_input, channels=(x.channels - first_input).at_most(input_span))
    dy = dy._replace(start=dy.start + first_output, channels=(dy.channels - first_output).at_most(output_span))

    code.fill(zeros, code.integer(CHUNK))
    tiles = x.batch * grid.rows * grid.columns
    start, stop = part * tiles // result.batch, (part + 1) * tiles // result.batch
    for first_tile in code.loop(stop, block, start):
        count, both = (stop - first_tile).at_most(block), (stop - first_tile).at_most(block + block * prefetch)
        grid.list_corners(code, scheme, first_tile, both, corners)
        for tile in code.loop(count):
            corner, own = read_corner(corners, tile), code.scratch + tile * scratch.input_layout.tile_stride
            for matrix, images, place, layout, points in (
                (scheme.inputs, x, grid.input_corner(corner), scratch.input_layout, scratch.input_points),
                (transposed(scheme.outputs), dy, corner, scratch.output_layout, scratch.output_points),
            ):
                transform_tile(code, matrix, images, place, grid.dilation, zeros, layout, own + points)
        for point in code.loop(scheme.points):
            # While the products keep the arithmetic busy, fetch the next block.
            for tile in code.share(both - count, point, scheme.points):
                corner, fresh = read_corner(corners, block + tile), range(scheme.taps - 1, scheme.side)
                prefetch_tile(code, x, grid.input_corner(corner), scheme.side, fresh, grid.dilation)
                prefetch_tile(code, dy, corner, scheme.tile, range(scheme.tile), grid.dilation)
            _accumulate(code, vectors, scratch, point, count, (x.channels, dy.channels), first_tile > start)

    for channel in code.vectors(x.channels):
        for output in code.loop(dy.channels):
            sums = code.scratch + scratch.sum_offset(0, channel, output)
            target = result.pixel(part, first_output + output) + first_input + channel
            transform(
                transposed(scheme.weights),
                lambda i, j: (sums + scratch.point_stride * (i * scheme.side + j)).load(),
                lambda i, j, value: (target + result.column_stride * (i * scheme.taps + j)).store(value),
            )


def weight_gradient(schedule: Schedule, x: Image, dy: Image, scheme: Scheme, pad: Axes, dilation: int) -> Image:
    """Return parts that add up to the weights' gradient, as an image of (parts, inputs, outputs, taps)."""
    grid = Grid(*(tiles_along(scheme, length, dilation) for length in dy.size), dilation, *pad)  # type: ignore[call-arg]
    tiles, vectors = x.shape[0] * grid.rows * grid.columns, panel_vectors(x.channels)
    panel = vectors * machine.lanes()
    # Wider spans transform each tile less often, but their sums leave the cache, and there are fewer to share out.
    wide = max(x.channels, dy.channels) > 96
    span, block = (256 if schedule.threads <= 4 else 128, 64) if wide else (96, 32)
    input_span = round_up(min(span, x.channels), panel)
    output_span = round_up(min(span, dy.channels), LINE)
    spans = ceil_divide(x.channels, input_span) * ceil_divide(dy.channels, output_span)
    parts = min(ceil_divide(schedule.threads, spans), ceil_divide(tiles, 16))
    result = memory.image((parts, x.channels, dy.channels, scheme.taps**2))
    schedule.launch(
        _weight_gradient,
        scheme,
        wide,
        vectors,
        tasks=spans * parts,
        scratch=_Scratch(scheme, wide, block, input_span, output_span, panel).size,
        x=x,
        dy=dy,
        result=result,
        grid=grid,
        block=block,
        input_span=input_span,
        output_span=output_span,
        prefetch=worth_prefetching(x, dy),
    )
    return result
