"""Copying between layouts. These kernels touch nothing outside their images, so they may be given any tensor."""

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.language import Code, Images, Value, Variable
from converters.fast.cpu.memory import Axes, Image, row_tasks
from converters.fast.cpu.schedule import Schedule


@Kernel
def _copy_vectors(code: Code, *, x: Images, y: Images) -> None:
    """Copy between channels-last images. If x has more images than y, which then has one, they are added up."""
    whole = y.channels // code.lanes * code.lanes
    for image, row in code.rows(y):
        for column in code.loop(y.width):
            source, target = x.pixel(image, row, column), y.pixel(image, row, column)

            def copy(offset: Value, mask: Value | None) -> None:
                total = Variable((source + offset).load(mask))
                for other in code.loop(x.batch - y.batch + 1, start=1):
                    total.set(total.get() + (source + other * x.image_stride + offset).load(mask))
                (target + offset).store(total.get(), mask)

            for offset in code.vectors(whole):
                copy(offset, None)
            with code.when(whole < y.channels):
                copy(whole, code.first_lanes(y.channels - whole))


@Kernel
def _copy_scalars(code: Code, *, x: Images, y: Images) -> None:
    """Copy between any layouts. The two ways in which a colour image arrives go a vector at a time."""
    lanes, whole = code.lanes, y.width // code.lanes * code.lanes
    to_colour = y.channels.equals(3) & y.channel_stride.equals(1) & y.column_stride.equals(3)
    planar, interleaved = x.column_stride.equals(1), x.column_stride.equals(3) & x.channel_stride.equals(1)
    done = (to_colour & (planar | interleaved)).choose(whole, 0)
    for image, row in code.rows(y):
        source, target = x.pixel(image, row), y.pixel(image, row)
        with code.when(interleaved):
            for offset in code.vectors(done * 3):
                (target + offset).store((source + offset).load())
        with code.when(planar):
            for column in code.vectors(done):
                blue, green, red = ((source + x.channel_stride * index + column).load() for index in range(3))
                first, second = blue.shuffle(green, range(2 * lanes)), red.shuffle(red, range(2 * lanes))
                for lane in range(0, 3 * lanes, lanes):
                    order = [index % 3 * lanes + index // 3 for index in range(lane, lane + lanes)]
                    (target + column * 3 + lane).store(first.shuffle(second, order))
        for channel in code.loop(y.channels):
            values, places = source + channel * x.channel_stride, target + channel * y.channel_stride
            for step, start, stop in ((4, done, y.width - 3), (1, y.width // 4 * 4, y.width)):
                for first_column in code.loop(stop, step, start):
                    for column in (first_column + index for index in range(step)):
                        (places + column * y.column_stride).store((values + column * x.column_stride).scalar())


@Kernel
def _transpose(code: Code, to_planar: bool, *, x: Images, y: Images) -> None:
    """Copy between a channels-last image and a planar one, a square of vectors at a time."""
    source_stride, target_stride = (
        (x.column_stride, y.channel_stride) if to_planar else (x.channel_stride, y.column_stride)
    )
    for image, row in code.rows(y):
        for channel in code.vectors(y.channels):
            for column in code.vectors(y.width):
                source, target = (each.pixel(image, row, column) + channel * each.channel_stride for each in (x, y))
                loads, stores = (y.width - column, y.channels - channel)[:: 1 if to_planar else -1]
                places = [source + (loads - 1).at_most(index) * source_stride for index in range(code.lanes)]
                vectors = code.transpose([place.load(code.first_lanes(stores)) for place in places])
                for whole in (True, False):  # masked stores are slow on some processors
                    with code.when(loads > code.lanes - 1 if whole else loads < code.lanes):
                        for index, vector in enumerate(vectors):
                            with code.when(stores > index):
                                (target + target_stride * index).store(
                                    vector, None if whole else code.first_lanes(loads)
                                )


def copy(schedule: Schedule, x: Image, y: Image) -> Image:
    """Copy x to y, whatever their strides, and return y."""
    (_, x_channel, _, x_column), (_, y_channel, _, y_column) = x.locate()[2], y.locate()[2]
    tasks, wide = row_tasks(y.shape), y.channels > 4
    if wide and x_channel == y_channel == 1:
        schedule.launch(_copy_vectors, tasks=tasks, x=x, y=y)
    elif wide and (x_channel == y_column == 1 or x_column == y_channel == 1):
        schedule.launch(_transpose, x_channel == 1, tasks=tasks, x=x, y=y)
    else:
        schedule.launch(_copy_scalars, tasks=tasks, x=x, y=y)
    return y


def add_up(schedule: Schedule, parts: Image, y: Image) -> None:
    """Write the sum of a batch of channels-last images to the single image y."""
    schedule.launch(_copy_vectors, tasks=row_tasks(y.shape), x=parts, y=y)


@Kernel
def _clear_margins(code: Code, *, y: Images, top: Value, left: Value, height: Value, width: Value) -> None:
    """Write zeros to all pixels outside a rectangle."""
    for image, row in code.rows(y):
        inside = (row - top).is_index_of(height)
        for start, stop in ((code.integer(0), left), (inside.choose(left + width, left), y.width)):
            first, count = y.pixel(image, row, start), (stop - start) * y.column_stride
            whole = count // code.lanes * code.lanes
            code.fill(first, whole)
            for offset in code.loop(count, start=whole):
                (first + offset).store(code.full(0).first())


def framed(schedule: Schedule, x: Image, corner: Axes, size: Axes) -> Image:
    """Return an image of this size that has x with its first pixel at `corner`, and zeros elsewhere.

    The parts of x that fall outside are cut off. Channels that do not fill one vector lie densely in the result.
    """
    top, left = (max(start, 0) for start in corner)
    x = x[:, :, top - corner[0] : max(size[0] - corner[0], 0), left - corner[1] : max(size[1] - corner[1], 0)]
    if x.size == tuple(size):
        return x
    dense = x.channels < machine.lanes()
    y = memory.image((*x.shape[:2], *size), dense)
    (height, width), top, left = x.size, min(top, size[0]), min(left, size[1])
    part = y[:, :, top : top + height, left : left + width]
    if x.buffer.strides[3] != y.buffer.strides[3] or not x.move_into(part):
        copy(schedule, x, part)
    y.buffer.whole = ()  # the margins are cleared as runs of pixels, so it must stay where it is
    tasks = row_tasks((*y.shape[:3], 4))
    schedule.launch(_clear_margins, tasks=tasks, y=y, top=top, left=left, height=height, width=width)
    return y
