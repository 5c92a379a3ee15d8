"""The memory of a schedule: buffers, images that view them, and their places in one workspace."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from converters.fast.cpu import machine
from converters.fast.cpu.language import round_up
from converters.fast.cpu.machine import LINE

Axes: TypeAlias = tuple[int, ...]  # one number each for the batch, channels, rows and columns


def _aligned(count: int) -> np.ndarray:
    """Allocate floats that start on a cache line. From 4 MB on NumPy asks for huge pages, which torch does not."""
    memory = np.empty(count + LINE, np.float32)
    start = -memory.ctypes.data // 4 % LINE
    return memory[start : start + count]


def floats(count: int, zeros: bool = True) -> Tensor:
    """Memory that kernels do not write in full needs `zeros`: stray denormal numbers in unused lanes would be slow."""
    memory = _aligned(count)
    if zeros:
        memory.fill(0)
    return torch.from_numpy(memory)


def result(shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Allocate an uninitialised tensor without gaps. A large one gets huge pages, which take far fewer faults."""
    if (count := math.prod(shape)) < 1 << 20 or not all(strides):
        return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
    return torch.from_numpy(np.lib.stride_tricks.as_strided(_aligned(count), shape, [4 * n for n in strides]))


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that kernels read or write. Unless it is a constant or an argument, it lies in the workspace."""

    size: int  # in floats
    strides: Axes = (0, 0, 0, 0)
    constant: Tensor | None = None
    argument: int | None = None  # the index among the tensors that each run is given
    host: "Image | None" = None  # the part of a larger image that has taken this buffer's place
    own_strides: bool = False  # the host gives only the place, since the buffer has other axes
    whole: Axes = ()  # the shape of the image that it was made for
    offset: int = 0  # in the workspace, or in the argument


@dataclass(eq=False, slots=True)
class Image:
    """A view of a buffer with the axes (N, C, H, W). It is sliced like a tensor."""

    buffer: Buffer
    shape: Axes
    origin: Axes = (0, 0, 0, 0)
    steps: Axes = (1, 1, 1, 1)

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def size(self) -> Axes:
        """The height and width."""
        return self.shape[2:]

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> "Image":
        shape, origin, steps = list(self.shape), list(self.origin), list(self.steps)
        for axis, part in enumerate(slices if isinstance(slices, tuple) else (slices,)):
            taken = range(shape[axis])[part]
            shape[axis] = len(taken)
            origin[axis] += steps[axis] * taken.start
            steps[axis] *= taken.step
        return Image(self.buffer, tuple(shape), tuple(origin), tuple(steps))

    def expand(self, shape: Axes) -> "Image":
        """Broadcast the axes of length 1 to this shape."""
        if shape == self.shape:
            return self
        steps = tuple(step * (old == new) for step, old, new in zip(self.steps, self.shape, shape, strict=True))
        return Image(self.buffer, shape, self.origin, steps)

    def unflatten(self, shape: Axes) -> "Image":
        """View an (N, H * W * C, 1, 1) or (1, N * H * W * C, 1, 1) image as a channels-last one of this shape."""
        buffer, _, strides = self.locate()
        buffer.whole = ()  # it must not move, now that its stride is relied on
        image_stride = strides[0] if self.shape[0] > 1 else math.prod(shape[1:])
        _, channels, _, width = shape
        return Image(Buffer(0, (image_stride, 1, width * channels, channels), host=self, own_strides=True), shape)

    def move_into(self, part: "Image") -> bool:
        """Make the kernels that write this image write to `part` instead, which saves a copy. Tell whether it could."""
        buffer = self.buffer
        movable = buffer.host is None and buffer.whole == self.shape and self.steps == (1, 1, 1, 1)
        if movable:
            buffer.host = part
        return movable

    def locate(self) -> tuple[Buffer, int, Axes]:
        """Return the buffer that finally holds the image, and the image's offset and strides in it."""
        own, origin, steps = self.buffer, self.origin, self.steps
        buffer, offset, strides = own.host.locate() if own.host else (own, 0, own.strides)
        n, c, h, w = own.strides if own.own_strides else strides
        offset += origin[0] * n + origin[1] * c + origin[2] * h + origin[3] * w
        return buffer, offset, (steps[0] * n, steps[1] * c, steps[2] * h, steps[3] * w)


def image(shape: Sequence[int], dense: bool = False) -> Image:
    """Make a channels-last image in the workspace. Each pixel has whole vectors, unless it is to be `dense`."""
    batch, channels, height, width = shape = tuple(shape)
    pitch = channels if dense else round_up(channels, machine.lanes())
    if pitch % 256 == 0 and not dense:  # neighbouring pixels would compete for the same sets of the cache
        pitch += LINE
    strides = (height * width * pitch, 1, width * pitch, pitch)
    return Image(Buffer(batch * strides[0], strides, whole=shape), shape)


def constant(tensor: Tensor) -> Image:
    """View a tensor with four axes, whose address will not change, as an image."""
    return Image(Buffer(tensor.numel(), tensor.stride(), constant=checked(tensor)), tuple(tensor.shape))


def padded_constant(tensor: Tensor) -> Image:
    """Copy a tensor with four axes into a constant channels-last image whose pixels have whole vectors."""
    layout = image(tensor.shape).buffer
    return constant(floats(layout.size).as_strided(tensor.shape, layout.strides).copy_(checked(tensor).detach()))


def checked(x: Tensor) -> Tensor:
    """Kernels get a bare address, so this is the last place to check what lies there."""
    if x.dtype is not torch.float32 or not x.is_cpu:
        raise ValueError(f"the tuned path was made for float32 on the CPU, and got {x.dtype} on {x.device}")
    return x


def place(lifetimes: Iterable[tuple[Buffer, int, int]]) -> int:
    """Give each buffer the lowest offset that is free from its first launch to its last; return the floats in all.

    The buffers come in the order of their first launches.
    """
    live: list[tuple[int, int, int]] = []  # start, end and last launch
    total = 0
    for buffer, first, last in lifetimes:
        live = sorted(entry for entry in live if entry[2] >= first)
        # The two extra lines allow a last vector to be read past the end.
        size, buffer.offset = round_up(buffer.size, LINE) + 2 * LINE, 0
        for start, end, _ in live:
            if start - buffer.offset >= size:
                break
            buffer.offset = end
        live.append((buffer.offset, buffer.offset + size, last))
        total = max(total, buffer.offset + size)
    return total


@dataclass(eq=False)
class WorkspacePool:
    """Workspaces that are kept for reuse, because touching fresh memory costs a fifth of a small net's time.

    It holds as many as were ever in use at once, each as large as the largest schedule that ran in it.
    """

    idle: list[Tensor] = field(default_factory=list)

    def take(self, size: int) -> Tensor:
        try:
            workspace = self.idle.pop()  # atomic, so threads need no lock
            if workspace.numel() >= size:
                return workspace
            del workspace
        except IndexError:
            pass
        return floats(size)

    def give_back(self, workspace: Tensor) -> None:
        self.idle.append(workspace)

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkspacePool, ()


def row_tasks(shape: Axes) -> int:
    """Choose the number of tasks among which a pass over an image's rows is shared. It depends on the shape alone."""
    return max(min(math.prod(shape) >> 13, shape[0] * shape[2], 64), 1)
