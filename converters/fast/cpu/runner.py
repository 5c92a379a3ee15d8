"""The native loop that takes every thread through a schedule's launches, and the threads that run it."""

import ctypes
import re
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import torch
from llvmlite import binding, ir

from converters.errors import first_line
from converters.fast.cpu.compiler import function_address
from converters.fast.cpu.kernel import SIGNATURE
from converters.fast.cpu.language import ADDRESS, INT, Code, Value, Variable

_OLDEST_LLVMLITE = (0, 45)  # as in pyproject.toml; installing numba can bring back an older one
_SPINS = 2000  # looks at the counter before a waiting thread offers its core to others


class Launch(NamedTuple):
    """A row of a schedule's table of launches, which the loop reads as 64-bit integers."""

    function: int
    slots: int  # the address of its arguments
    tasks: int
    scratch: int  # the offset of the first thread's scratch memory in the workspace, in bytes
    scratch_stride: int  # bytes from one thread's to the next one's


# The state of one run, in 64-bit words. After it come the base addresses, of which the second is the workspace, and
# then for each thread a counter of claimed tasks for every launch.
_LAUNCHES, _COUNT, _THREADS, _COUNTERS, _YIELD, _STARTED, _FINISHED, _BASES = 0, 1, 2, 3, 4, 5, 8, 16
ABSOLUTE, WORKSPACE, FIRST_ARGUMENT = 0, 1, 2  # indices among the base addresses


def _write_loop(name: str) -> ir.Module:
    """Each thread starts with its own range of a launch's tasks, whose data its cache holds, and then helps others.

    A thread waits for the tasks to finish and not for the other threads, so one that gets no core holds up nobody.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS]), name)
    code = Code(function, 1)
    builder, (state,) = code.builder, function.args

    def word(start: Any, index: Value | int) -> Any:
        return builder.gep(start, [code.integer(index).ir], source_etype=INT)

    def read(start: Any, index: Value | int) -> Value:
        return Value(code, builder.load(word(start, index), typ=INT))

    def add(counter: Any, amount: Value | int) -> Value:
        return Value(code, builder.atomic_rmw("add", counter, code.integer(amount).ir, "acq_rel"))

    def peek(counter: Any) -> Value:
        return Value(code, builder.load_atomic(counter, "acquire", 8, typ=INT))

    def call(address: Value, signature: ir.FunctionType, *arguments: Any) -> None:
        builder.call(builder.inttoptr(address.ir, ir.PointerType(signature)), arguments)

    def pointer(address: Value) -> Any:
        return builder.inttoptr(address.ir, ADDRESS)

    count, threads, thread = read(state, _COUNT), read(state, _THREADS), add(word(state, _STARTED), 1)
    due = Variable(code.integer(0))
    for index in code.loop(count):
        row = word(pointer(read(state, _LAUNCHES)), index * len(Launch._fields))
        kernel, slots, tasks, offset, stride = (read(row, field) for field in range(len(Launch._fields)))
        scratch, done = read(state, _BASES + WORKSPACE) + offset + thread * stride, Variable(code.integer(0))
        for turn in code.loop(threads):
            owner = (thread + turn) % threads
            first, stop = (owner * tasks + threads - 1) // threads, (owner * tasks + tasks + threads - 1) // threads
            counter = word(state, read(state, _COUNTERS) + owner * (count + 8) + index)
            for _ in code.repeat(lambda: first + peek(counter) < stop):
                with code.when((task := first + add(counter, 1)) < stop):
                    call(kernel, SIGNATURE, pointer(slots), word(state, _BASES), pointer(scratch), task.ir, tasks.ir)
                    done.set(done.get() + 1)
        with code.when(done.get() > 0):
            add(word(state, _FINISHED), done.get())
        due.set(due.get() + tasks)
        for spin in code.repeat(lambda: peek(word(state, _FINISHED)) < due.get()):
            with code.when(spin > _SPINS):
                call(read(state, _YIELD), ir.FunctionType(ir.VoidType(), []))
    builder.ret_void()
    return module


@cache
def _loop() -> tuple[int, Any, int]:
    """Return the loop's address, the loop as a Python function, and the address of the system's thread yield."""
    binding.check_jit_execution()
    address = function_address(__name__, "loop", _write_loop)
    give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return address, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), ctypes.cast(give_way, ctypes.c_void_p).value or 0


@cache
def kernels_work() -> bool:
    """Tell whether this system lets us compile code and run it. Where it does not, PyTorch's operators stand in."""
    if tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) < _OLDEST_LLVMLITE:
        cause = f"llvmlite {llvmlite.__version__} is too old; run `pip install -U llvmlite`"
    else:
        try:
            return bool(_loop()[0])
        except (OSError, RuntimeError) as error:
            cause = first_line(error)
    warnings.warn(f"the CPU kernels cannot be built here ({cause}), so slower operators stand in", stacklevel=2)
    return False


@cache
def _openmp_parallel() -> Any:
    """Find the entry to torch's OpenMP team, if any. Threads of ours would compete with its, which spin while idle."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


def run(launches: int, count: int, threads: int, workspace: int, arguments: Sequence[int]) -> None:
    """Run `count` launches from the table at the address `launches`, given the addresses of the memory they use."""
    address, loop, give_way = _loop()
    counters = _BASES + FIRST_ARGUMENT + len(arguments) + 8
    state = (ctypes.c_int64 * (counters + threads * (count + 8)))(launches, count, threads, counters, give_way)
    state[_BASES + WORKSPACE : counters - 8] = [workspace, *arguments]
    if threads == 1:
        loop(state)
    elif (parallel := _openmp_parallel()) is not None:
        parallel(address, state, threads, 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(loop, state)
            loop(state)
