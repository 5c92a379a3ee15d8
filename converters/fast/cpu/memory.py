"""Memory for kernels."""

import threading

import numpy as np
import torch
from torch import Tensor

LINE = 16  # floats in a cache line


def _aligned(count: int) -> np.ndarray:
    """For 4 MB and more NumPy asks for huge pages, which torch does not."""
    memory = np.empty(count + LINE, np.float32)
    start = -memory.ctypes.data // 4 % LINE
    return memory[start : start + count]


def floats(count: int) -> Tensor:
    """Uninitialised, and aligned to a cache line."""
    return torch.from_numpy(_aligned(count))


def image(batch: int, channels: int, height: int, width: int, halved: bool = False) -> Tensor:
    """Uninitialised and channels-last; `halved` gives the size after a 2x2 pooling."""
    height, width = ((height + 1) // 2, (width + 1) // 2) if halved else (height, width)
    count = batch * channels * height * width
    if count >= 2**20:
        return torch.from_numpy(_aligned(count).reshape(batch, height, width, channels).transpose(0, 3, 1, 2))
    return torch.empty((batch, channels, height, width), dtype=torch.float32, memory_format=torch.channels_last)


def checked(x: Tensor) -> Tensor:
    """Kernels get a bare address, so this is the last place to check what lies there."""
    if x.dtype is not torch.float32 or not x.is_cpu:
        raise ValueError(f"the tuned path was made for float32 on the CPU, and got {x.dtype} on {x.device}")
    return x


def channels_last(x: Tensor) -> Tensor:
    return checked(x).contiguous(memory_format=torch.channels_last)


class Reused(threading.local):
    """A buffer that grows as needed and so stays in the cache. Each calling thread has its own."""

    buffer = torch.empty(0)

    def __call__(self, count: int) -> Tensor:
        if self.buffer.numel() < count:
            # Rows beyond the last tile are computed and dropped; stray denormals in them would be slow.
            self.buffer = floats(count)
            self.buffer.numpy().fill(0)
        return self.buffer
