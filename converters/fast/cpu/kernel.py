"""`Kernel`: a function of the kernel language, compiled on first use and run over tasks on torch's threads."""

import ctypes
import inspect
import struct
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from llvmlite import ir
from torch import Tensor

from converters.fast.cpu import machine
from converters.fast.cpu.compiler import function_address
from converters.fast.cpu.language import ADDRESS, FLOAT, INT, Code, Pointer, Real, Value
from converters.fast.cpu.memory import LINE, Reused

P = ParamSpec("P")
T = TypeVar("T")

# A kernel's one argument points to 64-bit slots: two counters (of tasks and of threads), the scratch memory, the
# pointers, a thread's share of the scratch memory, the number of tasks, and the other numbers.
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_scratch = Reused()


@cache
def _openmp_parallel() -> Any:
    """The entry to torch's own OpenMP team. Threads of ours would compete with that team's, which spin while idle."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


@dataclass(slots=True)
class Launch:
    """A kernel with all but its pointers given. Call it with a tensor or None for each; nothing checks bounds."""

    address: int
    entry: Callable[[Any], None]
    threads: int
    scratch: int
    pointers: list[str]
    layout: struct.Struct
    slots: Any  # the ctypes array type
    numbers: bytes

    def __call__(self, **tensors: Tensor | None) -> None:
        pointers = [0 if (tensor := tensors[name]) is None else tensor.data_ptr() for name in self.pointers]
        arguments = self.slots()
        self.layout.pack_into(arguments, 0, 0, 0, _scratch(self.scratch).data_ptr(), *pointers, self.numbers)
        if self.threads == 1:
            self.entry(arguments)
        elif (parallel := _openmp_parallel()) is not None:
            # Always the whole team: a smaller one makes OpenMP end threads, only to start them again.
            parallel(self.address, arguments, self.threads, 0)
        else:
            with ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(self.entry, [arguments] * self.threads))


def remembered(prepare: Callable[P, T]) -> Callable[P, T]:
    """Cache what prepares launches from sizes. For a small layer, preparing takes longer than running."""
    cached = lru_cache(maxsize=1024)(lambda _threads, _unit, *args, **named: prepare(*args, **named))

    @wraps(prepare)
    def lookup(*args: P.args, **named: P.kwargs) -> T:
        return cached(torch.get_num_threads(), machine.vector_unit(), *args, **named)  # type: ignore[arg-type]

    return lookup


class Kernel:
    """Decorates a function `(code, *settings, **arguments)` that does one task.

    Settings are positional, and each combination compiles once. Arguments are keyword-only, and each is a `Pointer`,
    a `Value` (an integer) or a `Real`.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self.write = write
        parameters = inspect.signature(write).parameters.values()
        self.kinds = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.pointers = [name for name, kind in self.kinds.items() if kind is Pointer]
        self.numbers = [name for name, kind in self.kinds.items() if kind is not Pointer]
        self.formats = "qq" + "".join("f4x" if self.kinds[name] is Real else "q" for name in self.numbers)
        self.layout = struct.Struct(f"{3 + len(self.pointers)}q{struct.calcsize(self.formats)}s")

    def prepare(self, *settings: Hashable, tasks: int, scratch: int = 0, **numbers: float) -> Launch:
        """For tasks 0 to `tasks` - 1 in any order, each thread with `scratch` floats of its own."""
        identity = f"{self.write.__module__}.{self.write.__name__} {machine.vector_unit()} {settings}"
        address = function_address(self.write.__module__, identity, lambda name: self._module(name, settings))
        threads, share = torch.get_num_threads() if tasks > 1 else 1, scratch + -scratch % LINE
        packed = struct.pack(self.formats, share, tasks, *(numbers[name] for name in self.numbers))
        slots = ctypes.c_int64 * (self.layout.size // 8)
        return Launch(address, _ENTRY(address), threads, threads * share, self.pointers, self.layout, slots, packed)

    def _module(self, name: str, settings: tuple[Hashable, ...]) -> ir.Module:
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS]), name)
        function.attributes.add("nounwind")
        code = Code(function, machine.vector_unit().lanes)
        slots = [Pointer(code, function.args[0]) + 2 * index for index in range(self.layout.size // 8)]

        def read(slot: Pointer, kind: type = Value) -> Any:
            stored = ADDRESS if kind is Pointer else FLOAT if kind is Real else INT
            return kind(code, code.builder.load(slot.ir, typ=stored))

        next_task, next_thread, scratch, *pointers, share, tasks = slots[: len(self.pointers) + 5]
        code.scratch = read(scratch, Pointer) + code.claim(next_thread) * read(share)
        declared = zip(self.pointers + self.numbers, pointers + slots[len(pointers) + 5 :], strict=True)
        arguments = {argument: read(slot, self.kinds[argument]) for argument, slot in declared}
        for task in code.claims(next_task, read(tasks)):
            code.task = task
            self.write(code, *settings, **arguments)
        code.builder.ret_void()
        return module
