"""`Kernel`: a function of the kernel language, compiled on first use and run over tasks on torch's threads."""

import ctypes
import inspect
import struct
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from llvmlite import ir

from converters.fast.native import machine
from converters.fast.native.language import ADDRESS, FLOAT, INT, Code, Pointer, Real, Value
from converters.fast.native.memory import LINE, Reused

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HEADER = 5  # the counters of tasks and of threads, the number of tasks, the scratch memory and a thread's share of it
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


def _run(address: int, arguments: Any, threads: int) -> None:
    if threads == 1:
        _ENTRY(address)(arguments)
    elif (parallel := _openmp_parallel()) is not None:
        # Always the whole team: a smaller one makes OpenMP end threads, only to start them again.
        parallel(address, arguments, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_ENTRY(address), [arguments] * threads))


class Kernel:
    """Decorates a function `(code, *settings, **arguments)` that does one task.

    Settings are positional, and each combination compiles once. Arguments are keyword-only and given at each
    call: a tensor or None for a `Pointer`, an integer for a `Value` and a float for a `Real`. Nothing checks a
    pointer's bounds.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self.write = write
        parameters = inspect.signature(write).parameters.values()
        self.kinds = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.pointers = [name for name, kind in self.kinds.items() if kind is Pointer]
        self.numbers = [name for name, kind in self.kinds.items() if kind is not Pointer]
        formats = "".join("f4x" if self.kinds[name] is Real else "q" for name in self.numbers)
        self.layout = struct.Struct(f"{_HEADER + len(self.pointers)}q{formats}")
        self.addresses: dict[Hashable, int] = {}

    def __call__(self, *settings: Hashable, tasks: int, scratch: int = 0, **arguments: Any) -> None:
        """Run tasks 0 to `tasks` - 1 in any order, each thread with `scratch` floats of its own."""
        key = (machine.vector_unit(), settings)
        if key not in self.addresses:
            identity = f"{self.write.__module__}.{self.write.__name__}{key}"
            self.addresses[key] = machine.function_address(identity, lambda name: self._module(name, settings))
        threads = torch.get_num_threads() if tasks > 1 else 1
        share = scratch + -scratch % LINE
        pointers = [0 if (tensor := arguments[name]) is None else tensor.data_ptr() for name in self.pointers]
        header = (0, 0, tasks, _scratch(threads * share).data_ptr(), share)
        packed = (ctypes.c_int64 * (self.layout.size // 8))()
        self.layout.pack_into(packed, 0, *header, *pointers, *map(arguments.__getitem__, self.numbers))
        _run(self.addresses[key], packed, threads)

    def _module(self, name: str, settings: tuple[Hashable, ...]) -> ir.Module:
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS]), name)
        function.attributes.add("nounwind")
        code = Code(function, machine.vector_unit().lanes)
        slots = [Pointer(code, function.args[0]) + 2 * index for index in range(self.layout.size // 8)]

        def read(slot: Pointer, kind: type = Value) -> Any:
            return kind(code, code.builder.load(slot.ir, typ={Pointer: ADDRESS, Real: FLOAT, Value: INT}[kind]))

        next_task, next_thread, tasks, scratch, share = slots[:_HEADER]
        code.scratch = read(scratch, Pointer) + code.claim(next_thread) * read(share)
        declared = zip(self.pointers + self.numbers, slots[_HEADER:], strict=True)
        arguments = {argument: read(slot, self.kinds[argument]) for argument, slot in declared}
        for task in code.claims(next_task, read(tasks)):
            code.task = task
            self.write(code, *settings, **arguments)
        code.builder.ret_void()
        return module
