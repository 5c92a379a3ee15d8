"""The small language that kernels are written in. Running a kernel's Python function once emits its LLVM code.

A Python loop therefore unrolls, and `Code.loop` makes a loop that runs in the kernel.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from llvmlite import ir

FLOAT, INT, INT32, ADDRESS = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.PointerType()
Operand: TypeAlias = "Value | float"
Number = TypeVar("Number", int, "Value")  # for arithmetic that the host and the kernels share


def ceil_divide(count: Number, divisor: "Number | int") -> Number:
    return (count + divisor - 1) // divisor


def round_up(count: Number, multiple: "Number | int") -> Number:
    return ceil_divide(count, multiple) * multiple


@dataclass(eq=False)
class Value:
    """A 64-bit integer, a float or a truth value, or a vector of floats or truth values."""

    code: "Code"
    ir: Any

    def _like(self, other: Operand) -> Any:
        if isinstance(other, Value):
            return other.ir
        return ir.Constant(self.ir.type, float(other) if self._is_float else other)

    @property
    def _is_float(self) -> bool:
        return bool(getattr(self.ir.type, "element", self.ir.type) == FLOAT)

    def _arithmetic(self, name: str, other: Operand) -> "Value":
        operation = getattr(self.code.builder, f"f{name}" if self._is_float else name)
        return Value(self.code, operation(self.ir, self._like(other)))

    def _compare(self, sign: str, other: Operand) -> "Value":
        compare = self.code.builder.fcmp_ordered if self._is_float else self.code.builder.icmp_signed
        return Value(self.code, compare(sign, self.ir, self._like(other)))

    def __add__(self, other: Operand) -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self._arithmetic("div", other)

    def __floordiv__(self, other: Operand) -> "Value":
        """Divide integers that are not negative. `%` has the same restriction."""
        return self._arithmetic("udiv", other)

    def __mod__(self, other: Operand) -> "Value":
        return self._arithmetic("urem", other)

    def __rshift__(self, other: Operand) -> "Value":
        return self._arithmetic("lshr", other)

    def __and__(self, other: Operand) -> "Value":
        return self._arithmetic("and_", other)

    def __or__(self, other: Operand) -> "Value":
        return self._arithmetic("or_", other)

    def __invert__(self) -> "Value":
        return Value(self.code, self.code.builder.not_(self.ir))

    def __lt__(self, other: Operand) -> "Value":
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> "Value":
        return self._compare(">", other)

    def equals(self, other: Operand) -> "Value":
        return self._compare("==", other)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it compiles; use Code.when or Value.choose")

    def choose(self, when_true: "Value", when_false: Operand) -> "Value":
        return Value(self.code, self.code.builder.select(self.ir, when_true.ir, when_true._like(when_false)))

    def at_most(self, limit: Operand) -> "Value":
        """Return the smaller of the two. If self is NaN it stays so, here and in `at_least`."""
        return (self > limit).choose(Value(self.code, self._like(limit)), self)

    def at_least(self, limit: Operand) -> "Value":
        return (self < limit).choose(Value(self.code, self._like(limit)), self)

    def is_index_of(self, length: Operand) -> "Value":
        """Tell whether 0 <= self < length."""
        return Value(self.code, self.code.builder.icmp_unsigned("<", self.ir, self._like(length)))

    def multiply_add(self, factor: Operand, addend: "Value") -> "Value":
        """Return self * factor + addend, in one instruction where the machine has it."""
        return self.code.intrinsic("fmuladd", self, Value(self.code, self._like(factor)), addend)

    def broadcast(self) -> "Value":
        """Return a vector with this value in every lane."""
        builder, lanes = self.code.builder, self.code.lanes
        first = builder.insert_element(ir.VectorType(self.ir.type, lanes)(ir.Undefined), self.ir, INT32(0))
        return Value(self.code, builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None)))

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine all lanes into one value, and return it in every lane."""
        total, lanes = self, self.code.lanes
        for bit in range(lanes.bit_length() - 1):
            total = combine(total, total.shuffle(total, [lane ^ (1 << bit) for lane in range(lanes)]))
        return total

    def sqrt(self) -> "Value":
        return self.code.intrinsic("sqrt", self)

    def exp(self) -> "Value":
        """Return e ** self for a vector, as 2 ** n times a Taylor polynomial of what is left."""
        code, clamped = self.code, self.at_least(-87).at_most(89)
        # Adding 1.5 * 2 ** 23 rounds to an integer, and leaves that in the lowest bits.
        shifted = clamped.multiply_add(1 / math.log(2), code.full(1.5 * 2**23 + 126))
        n = shifted - (1.5 * 2**23 + 126)
        rest = n.multiply_add(0.693359375 - math.log(2), n.multiply_add(-0.693359375, clamped))
        series = code.full(2 / math.factorial(7))
        for order in reversed(range(7)):
            series = series.multiply_add(rest, code.full(2 / math.factorial(order)))
        integers = ir.VectorType(INT32, code.lanes)
        half_power = code.builder.shl(code.builder.bitcast(shifted.ir, integers), integers(23))
        return series * Value(code, code.builder.bitcast(half_power, code.vector))

    def log(self) -> "Value":
        """Return the logarithm of a vector of positive numbers, from their exponents and a series for the rest."""
        code, builder, integers = self.code, self.code.builder, ir.VectorType(INT32, self.code.lanes)
        bits = builder.bitcast(self.ir, integers)
        exponent = builder.ashr(builder.sub(bits, integers(0x3F3504F3)), integers(23))  # less the bits of sqrt(1/2)
        rest = Value(code, builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(23))), code.vector))
        ratio, series = (rest - 1) / (rest + 1), code.full(2 / 9)
        for order in (7, 5, 3, 1):
            series = series.multiply_add(ratio * ratio, code.full(2 / order))
        result = Value(code, builder.sitofp(exponent, code.vector)).multiply_add(math.log(2), ratio * series)
        return (self < math.inf).choose(result, self)

    def bits_to_float(self) -> "Value":
        """Return the float whose bits are the low ones of this integer."""
        return Value(self.code, self.code.builder.bitcast(self.code.builder.trunc(self.ir, INT32), FLOAT))

    def first(self) -> "Value":
        return Value(self.code, self.code.builder.extract_element(self.ir, INT32(0)))

    def to_float(self) -> "Value":
        return Value(self.code, self.code.builder.sitofp(self.ir, FLOAT))

    def to_integer(self) -> "Value":
        return Value(self.code, self.code.builder.fptosi(self.ir, INT))

    def any(self) -> "Value":
        bits = self.code.builder.bitcast(self.ir, ir.IntType(self.code.lanes))
        return Value(self.code, self.code.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        order = ir.VectorType(INT32, len(lanes))(list(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, order))


class Real(Value):
    """Marks an argument of a kernel as a float."""


@dataclass(eq=False)
class Pointer:
    """An address of 4-byte values; `+` counts in values. A `mask` of None means every lane."""

    code: "Code"
    ir: Any

    def __add__(self, offset: Operand) -> "Pointer":
        index = self.code.integer(offset).ir
        return Pointer(self.code, self.code.builder.gep(self.ir, [index], source_etype=FLOAT))

    def where(self, condition: Value, otherwise: "Pointer") -> "Pointer":
        return Pointer(self.code, self.code.builder.select(condition.ir, self.ir, otherwise.ir))

    def is_given(self) -> Value:
        """Tell whether the host passed memory for this argument, and not None."""
        return Value(self.code, self.code.builder.icmp_unsigned("!=", self.ir, ADDRESS(None)))

    def scalar(self) -> Value:
        return Value(self.code, self.code.builder.load(self.ir, typ=FLOAT, align=4))

    def integer(self) -> Value:
        return Value(self.code, self.code.builder.sext(self.code.builder.load(self.ir, typ=INT32, align=4), INT))

    def load(self, mask: Value | None = None) -> Value:
        """Load a vector. Lanes outside the mask are 0, and their memory is not touched."""
        code = self.code
        if mask is None:
            return Value(code, code.builder.load(self.ir, typ=code.vector, align=4))
        arguments = [self.ir, INT32(4), mask.ir, code.vector(None)]
        return Value(code, code.call(f"llvm.masked.load.v{code.lanes}f32.p0", code.vector, arguments))

    def store(self, value: Value, mask: Value | None = None) -> None:
        code = self.code
        if mask is None:
            narrowed = code.builder.trunc(value.ir, INT32) if value.ir.type == INT else value.ir
            code.builder.store(narrowed, self.ir, align=4)
        else:
            code.call(f"llvm.masked.store.v{code.lanes}f32.p0", ir.VoidType(), [value.ir, self.ir, INT32(4), mask.ir])

    def load_pointer(self) -> "Pointer":
        return Pointer(self.code, self.code.builder.load(self.ir, typ=ADDRESS))

    def store_pointer(self, pointer: "Pointer") -> None:
        """Store an address, which takes the room of two values."""
        self.code.builder.store(pointer.ir, self.ir)

    def add(self, value: Value) -> None:
        """Add a vector to the one at this address."""
        self.store(self.load() + value)

    def prefetch(self) -> None:
        """Start to fetch this cache line. Any address is safe."""
        self.code.call("llvm.prefetch.p0", ir.VoidType(), [self.ir, INT32(0), INT32(2), INT32(1)])


class Images(NamedTuple):
    """A batch of images as a kernel sees it. Strides count floats; all kernels but the copies need channels last."""

    start: Pointer
    batch: Value
    channels: Value
    height: Value
    width: Value
    image_stride: Value
    channel_stride: Value
    row_stride: Value
    column_stride: Value

    def pixel(self, image: Value, row: Value, column: Operand = 0) -> Pointer:
        return self.start + image * self.image_stride + row * self.row_stride + self.column_stride * column


class Variable:
    """A value that a kernel's loops and branches may change."""

    def __init__(self, initial: Value) -> None:
        self.code = initial.code
        with self.code.builder.goto_entry_block():
            self.slot = self.code.builder.alloca(initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self.code, self.code.builder.load(self.slot))

    def set(self, value: Value) -> None:
        self.code.builder.store(value.ir, self.slot)


class Code:
    """The LLVM function that is being written."""

    scratch: Pointer  # this thread's own memory
    task: Value  # the number of the task at hand
    tasks: Value  # how many the launch has

    def __init__(self, function: ir.Function, lanes: int) -> None:
        self.lanes, self.vector = lanes, ir.VectorType(FLOAT, lanes)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._continue_at(function.append_basic_block())  # the entry block is kept for variables

    def _continue_at(self, block: ir.Block) -> None:
        self.builder.branch(block)
        self.builder.position_at_end(block)

    def integer(self, value: Operand) -> Value:
        return value if isinstance(value, Value) else Value(self, INT(value))

    def full(self, value: float) -> Value:
        return Value(self, self.vector(float(value)))

    def lane_numbers(self) -> Value:
        return Value(self, self.vector([float(lane) for lane in range(self.lanes)]))

    def first_lanes(self, count: Value) -> Value:
        """Return the mask of the first `count` lanes."""
        lanes = Value(self, ir.VectorType(INT32, self.lanes)(list(range(self.lanes))))
        return lanes < Value(self, self.builder.trunc(count.ir, INT32)).broadcast()

    def call(self, name: str, result: ir.Type, arguments: Sequence[Any]) -> Any:
        module = self.builder.module
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    def intrinsic(self, name: str, *vectors: Value) -> Value:
        return Value(self, self.call(f"llvm.{name}.v{self.lanes}f32", self.vector, [value.ir for value in vectors]))

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.ir)

    def loop(self, stop: Operand, step: Operand = 1, start: Operand = 0) -> Iterator[Value]:
        """Use as `for index in code.loop(count)`; the Python body runs once and becomes the loop's body."""
        return self._loop(lambda index: index < stop, step, start)

    def _loop(self, condition: Callable[[Value], Value], step: Operand, start: Operand) -> Iterator[Value]:
        index = Variable(self.integer(start))
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self._continue_at(test)
        current = index.get()
        self.builder.cbranch(condition(current).ir, body, after)
        self.builder.position_at_end(body)
        yield current
        index.set(current + step)
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[Value]:
        """Loop while the condition holds, counting the rounds."""
        return self._loop(lambda _: condition(), 1, 0)

    def share(self, count: Value, part: Value | None = None, parts: Value | int = 1) -> Iterator[Value]:
        """Loop over one of several equal parts of the numbers below `count`; by default, over this task's part."""
        part, parts = (self.task, self.tasks) if part is None else (part, parts)
        return self.loop((part + 1) * count // parts, start=part * count // parts)

    def rows(self, images: Images) -> Iterator[tuple[Value, Value]]:
        """Loop over this task's part of all rows of a batch, as (image, row)."""
        for line in self.share(images.batch * images.height):
            yield line // images.height, line % images.height

    def vectors(self, count: Value) -> Iterator[Value]:
        """Loop over the offsets of the vectors that cover `count` floats."""
        return self.loop(count, self.lanes)

    def fill(self, start: Pointer, count: Value, value: float = 0) -> None:
        """Fill the whole vectors that cover `count` floats."""
        for offset in self.vectors(count):
            (start + offset).store(self.full(value))

    def transpose(self, rows: Sequence[Value]) -> list[Value]:
        """Return the columns of a square matrix, given its rows as vectors."""
        half = self.lanes // 2
        low = [lane // 2 + lane % 2 * self.lanes for lane in range(self.lanes)]
        orders = (low, [lane + half for lane in low])
        for _ in range(self.lanes.bit_length() - 1):
            rows = [rows[i].shuffle(rows[i + half], order) for i in range(half) for order in orders]
        return list(rows)
