"""InnerProduct for a single item. Its time is that of reading the weights, so it skips those of inputs that are 0."""

from converters.fast.cpu import memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.epilogue import Epilogue, EpilogueCode
from converters.fast.cpu.language import Code, Images, Pointer, Value, Variable, ceil_divide, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Image
from converters.fast.cpu.schedule import Schedule

_STREAMS = 8  # rows of the weights that are read side by side


@Kernel
def _inner_product(code: Code, *, x: Images, y: Pointer, weight: Images, epilogue: EpilogueCode, span: Value) -> None:
    """A task is a span of the outputs. The weight is (inputs, outputs, H, W)."""
    first, zero = code.task * span, code.integer(0)
    outputs, entries, count = (weight.channels - first).at_most(span), code.scratch, Variable(zero)

    def append(row: Pointer, value: Value) -> None:
        (entries + count.get() * 4).store_pointer(row + first)
        (entries + count.get() * 4 + 2).store(value)

    for row in code.loop(x.height):
        for column in code.loop(x.width):
            for channel in code.loop(x.channels):
                value = (x.pixel(zero, row, column) + channel).scalar()
                append(weight.pixel(channel, row, column), value)
                count.set(value.equals(0).choose(count.get(), count.get() + 1))
    for _ in code.repeat(lambda: count.get() % _STREAMS > 0):
        append(weight.start, code.full(0).first())
        count.set(count.get() + 1)

    y += first
    for channel in code.vectors(outputs):
        (y + channel).store(epilogue.load_bias(code, first + channel))
    for index in code.loop(count.get(), _STREAMS):
        places = [entries + (index + stream) * 4 for stream in range(_STREAMS)]
        terms = [(place.load_pointer(), (place + 2).scalar().broadcast()) for place in places]
        for channel in code.vectors(outputs):
            total = (y + channel).load()
            for weights, factor in terms:
                total = (weights + channel).load().multiply_add(factor, total)
            (y + channel).store(total)
    for channel in code.vectors(outputs):
        (y + channel).store(*epilogue.apply(code, [(y + channel).load()], [first + channel]))


def inner_product(schedule: Schedule, x: Image, weight: Image, epilogue: Epilogue) -> Image:
    """Multiply one (1, C, H, W) item by a channels-last weight of (C, outputs, H, W)."""
    y, span = memory.image((1, weight.channels, 1, 1)), round_up(ceil_divide(weight.channels, schedule.threads), LINE)
    tasks, scratch = ceil_divide(weight.channels, span), 4 * (x.channels * x.shape[2] * x.shape[3] + _STREAMS)
    schedule.launch(_inner_product, tasks=tasks, scratch=scratch, x=x, y=y, weight=weight, epilogue=epilogue, span=span)
    return y
