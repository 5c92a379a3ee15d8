"""`Schedule`: kernel launches over buffers, listed once for an input shape and then run as one native call."""

import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from converters.fast.cpu import memory, runner
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.language import Images, Pointer, Real, Value, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Buffer, Image

_small_workspaces = memory.WorkspacePool()


class _Call(NamedTuple):
    function: int
    tasks: int
    scratch: int
    kinds: dict[str, Any]
    arguments: dict[str, Any]


def _encode(kind: Any, value: Any, slots: list[int], pointers: list[tuple[int, Buffer]]) -> None:
    """Append an argument's slots, and note where among them a buffer's address is still to be filled in."""
    if kind is Value:
        slots.append(value)
    elif kind is Real:
        slots.extend(struct.unpack("q", struct.pack("f4x", value)))
    elif kind is not Pointer and kind is not Images:
        for name, field in kind.__annotations__.items():
            _encode(field, getattr(value, name), slots, pointers)
    elif value is None or isinstance(value, Tensor):
        slots.extend((runner.ABSOLUTE, 0 if value is None else value.data_ptr(), *[0] * (8 * (kind is Images))))
    else:
        buffer, offset, strides = value.locate() if isinstance(value, Image) else (value, 0, ())
        pointers.append((len(slots), buffer))
        slots.extend((runner.ABSOLUTE, 4 * offset, *((*value.shape, *strides) if kind is Images else ())))


def scratch_buffers(sizes: Sequence[int], threads: int) -> list[Buffer]:
    """Return each launch's scratch memory for all threads. They share one buffer, which thus stays in the cache."""
    return [Buffer(threads * round_up(max(sizes, default=0), LINE))] * len(sizes)


class Schedule:
    """Add launches, call `finish` once, and then `run` it any number of times, from any threads."""

    def __init__(self) -> None:
        self.threads = torch.get_num_threads()
        self.arguments = 0
        self._calls: list[_Call] = []

    @property
    def launches(self) -> int:
        """The number of launches so far."""
        return len(self._calls)

    def argument(self, shape: Sequence[int], strides: Sequence[int]) -> Image:
        """Declare the next of the tensors that each run is given. Only the copying kernels may touch its edges."""
        self.arguments += 1
        return Image(Buffer(0, tuple(strides), argument=self.arguments - 1), tuple(shape))

    def launch(self, kernel: Kernel, *settings: Hashable, tasks: int, scratch: int = 0, **arguments: Any) -> None:
        """Add tasks 0 to `tasks` - 1, to run in any order, with `scratch` floats for each thread.

        Give an `Image` for `Images`, and an image, a buffer, a tensor or None for a `Pointer`. Nothing checks bounds.
        """
        self._calls.append(_Call(kernel.address(*settings), tasks, scratch, kernel.kinds, arguments))

    def finish(self) -> "Schedule":
        """Place the buffers in a workspace of `size` floats, and write the table of launches."""
        slots, starts, pointers = list[int](), list[int](), list[tuple[int, Buffer]]()
        scratches = scratch_buffers([call.scratch for call in self._calls], self.threads)
        first, last = dict[Buffer, int](), dict[Buffer, int]()
        for index, (call, scratch) in enumerate(zip(self._calls, scratches, strict=True)):
            starts.append(len(slots))
            known = len(pointers)
            for name, kind in call.kinds.items():
                _encode(kind, call.arguments[name], slots, pointers)
            for buffer in (scratch, *(buffer for _, buffer in pointers[known:])):
                if buffer.constant is None and buffer.argument is None:
                    first.setdefault(buffer, index)
                    last[buffer] = index
        self.size = memory.place([(buffer, index, last[buffer]) for buffer, index in first.items()])
        for slot, buffer in pointers:
            if buffer.constant is not None:
                slots[slot + 1] += buffer.constant.data_ptr()
            else:
                slots[slot] = runner.WORKSPACE if buffer.argument is None else runner.FIRST_ARGUMENT + buffer.argument
                slots[slot + 1] += 4 * buffer.offset
        self._slots = np.array(slots, np.int64)
        address = self._slots.ctypes.data
        rows = [
            runner.Launch(call.function, address + 8 * start, call.tasks, 4 * own.offset, 4 * own.size // self.threads)
            for call, start, own in zip(self._calls, starts, scratches, strict=True)
        ]
        self._table = np.array(rows, np.int64)
        self._address = self._table.ctypes.data
        if all(call.tasks < 2 for call in self._calls):
            self.threads = 1
        self._constants = {buffer.constant for _, buffer in pointers}  # the table has only their addresses
        self._calls.clear()
        return self

    def run(self, workspace: Tensor, tensors: Sequence[Tensor], start: int = 0, stop: int | None = None) -> None:
        """Run the launches from `start` to `stop`, with a tensor of the declared layout for each argument."""
        table, count = (
            self._address + 8 * len(runner.Launch._fields) * start,
            len(self._table) if stop is None else stop,
        )
        runner.run(table, count - start, self.threads, workspace.data_ptr(), [x.data_ptr() for x in tensors])

    def run_once(self) -> None:
        """Finish and run a schedule that has no arguments and needs little memory besides its constants."""
        workspace = _small_workspaces.take(self.finish().size)
        self.run(workspace, ())
        _small_workspaces.give_back(workspace)


def run_now(kernel: Kernel, *settings: Hashable, **arguments: Any) -> None:
    """Launch one kernel on tensors."""
    schedule = Schedule()
    schedule.launch(kernel, *settings, **arguments)
    schedule.run_once()
