"""What a kernel does to its sums before it stores them: add a bias and a residual, and apply an activation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from converters.fast.cpu.language import Code, Images, Pointer, Real, Value, Variable
from converters.fast.cpu.memory import Image


class Epilogue(NamedTuple):
    """y = clamp(leaky(sum + bias + residual), floor, ceiling), where `leaky` multiplies negative values by `slope`.

    The bias and the slope are (1, C, 1, 1).
    """

    bias: Image | None = None
    residual: Image | None = None
    slope: Image | None = None
    floor: float = -math.inf
    ceiling: float = math.inf

    def part(self, channels: slice, rows: slice = slice(None), columns: slice = slice(None)) -> "Epilogue":
        """Return the epilogue of a part of the output."""
        bias, slope = (vector and vector[:, channels] for vector in (self.bias, self.slope))
        residual = self.residual and self.residual[:, channels, rows, columns]
        return self._replace(bias=bias, slope=slope, residual=residual)

    @property
    def is_extended(self) -> bool:
        return self.residual is not None or self.slope is not None or self.ceiling < math.inf


NO_EPILOGUE = Epilogue()


class EpilogueCode(NamedTuple):
    """An `Epilogue` as a kernel's argument. Its parts are tested at run time, so that all share one compiled kernel."""

    bias: Pointer
    residual: Images
    slope: Pointer
    floor: Real
    ceiling: Real
    is_extended: Value

    def load_bias(self, code: Code, channel: Value) -> Value:
        bias = Variable(code.full(0))
        with code.when(self.bias.is_given()):
            bias.set((self.bias + channel).load())
        return bias.get()

    def apply(
        self,
        code: Code,
        biased: Sequence[Value],
        channels: Sequence[Value],
        residual_pixel: Callable[[int], Pointer] | None = None,
    ) -> list[Value]:
        """Finish vectors that already have their bias, given each one's first channel and pixel of the residual."""
        values = [Variable(value) for value in biased]
        with code.when(self.is_extended > 0):
            with code.when(self.residual.start.is_given()):
                for index, value in enumerate(values if residual_pixel else ()):
                    assert residual_pixel
                    value.set(value.get() + (residual_pixel(index) + channels[index]).load())
            with code.when(self.slope.is_given()):
                for value, channel in zip(values, channels, strict=True):
                    value.set((value.get() < 0).choose(value.get() * (self.slope + channel).load(), value.get()))
            for value in values:
                value.set(value.get().at_most(self.ceiling.broadcast()))
        return [value.get().at_least(self.floor.broadcast()) for value in values]
