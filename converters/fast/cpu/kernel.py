"""`Kernel`: a function in the kernel language, which is compiled on first use."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import ir

from converters.fast.cpu import machine
from converters.fast.cpu.cache import source_digest
from converters.fast.cpu.compiler import function_address
from converters.fast.cpu.language import ADDRESS, FLOAT, INT, Code, Pointer, Real, Value

# A compiled kernel takes its 64-bit argument slots, the run's table of base addresses, its thread's scratch memory,
# the task's number and the number of tasks. A pointer fills two slots: an index into the table, and bytes from there.
SIGNATURE = ir.FunctionType(ir.VoidType(), [ADDRESS, ADDRESS, ADDRESS, INT, INT])


def _describe(setting: Hashable) -> str:
    if inspect.isfunction(setting):
        assert "<" not in setting.__qualname__, "a function among the settings needs a name of its own"
        return f"{setting.__qualname__} {source_digest(setting.__module__).hex()}"
    return repr(setting)


class Kernel:
    """Decorates a function `(code, *settings, **arguments)` that does one task of a launch.

    Settings are positional, and each combination of them compiles once. Arguments are keyword-only and may differ from
    launch to launch. Each is annotated as a `Pointer`, a `Value` (an integer), a `Real`, or a NamedTuple of those.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self.write = write
        parameters = inspect.signature(write).parameters.values()
        self.kinds = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._addresses: dict[Hashable, int] = {}

    def address(self, *settings: Hashable) -> int:
        """Return the address of the machine code for these settings."""
        key = (machine.vector_unit(), *settings)
        if key not in self._addresses:
            variant = " ".join([self.write.__name__, *map(_describe, key)])
            self._addresses[key] = function_address(
                self.write.__module__, variant, lambda name: self._module(name, settings)
            )
        return self._addresses[key]

    def _module(self, name: str, settings: tuple[Hashable, ...]) -> ir.Module:
        module = ir.Module()
        function = ir.Function(module, SIGNATURE, name)
        function.attributes.add("nounwind")
        code = Code(function, machine.lanes())
        slots, bases, scratch, task, tasks = function.args
        code.scratch, code.task, code.tasks = Pointer(code, scratch), Value(code, task), Value(code, tasks)
        builder, numbers = code.builder, iter(range(1000))

        def next_slot(stored: ir.Type) -> Any:
            return builder.load(builder.gep(slots, [INT(next(numbers))], source_etype=INT), typ=stored)

        def read(kind: Any) -> Any:
            if kind is Pointer:
                base = builder.load(builder.gep(bases, [next_slot(INT)], source_etype=INT), typ=INT)
                return Pointer(code, builder.inttoptr(builder.add(base, next_slot(INT)), ADDRESS))
            if kind in (Value, Real):
                return kind(code, next_slot(FLOAT if kind is Real else INT))
            return kind(*map(read, kind.__annotations__.values()))

        self.write(code, *settings, **{argument: read(kind) for argument, kind in self.kinds.items()})
        builder.ret_void()
        return module
