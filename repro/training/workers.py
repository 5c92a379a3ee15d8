"""Worker processes that make batches ahead of the solver.

Pixels travel as bytes, through one block of shared memory of a fixed size. Python keeps that block in /dev/shm if it
fits there, and otherwise in the temporary folder. Workers are always spawned: Windows cannot fork, and forking is
unsafe in a process that uses CUDA or threads.
"""

import multiprocessing
import pickle
import signal
import warnings
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.process import tune_for_command
from repro.training.batches import Batches

SLOTS_PER_WORKER = 2  # it fills one while the other waits to be taken
PATIENCE_SECONDS = 600  # for one batch; decoding an orthomosaic can take minutes


class Prefetched:
    """A solver's feed. Its workers make the batches that follow the one asked for, `stride` apart.

    If a worker dies or stops answering, half as many take over. With none, batches are made in this process.
    """

    def __init__(self, batches: Batches, workers: int, stride: int, device: torch.device) -> None:
        self.batches, self.workers, self.stride, self.device = batches, workers, stride, device
        self.pool: WorkerPool | None = None

    def __call__(self, batch: int) -> dict[str, Tensor]:
        pixels, labels = self._from_workers(batch) or self.batches.raw(batch)
        return self.batches.inputs(batch, pixels.to(self.device, non_blocking=True), labels)

    def _from_workers(self, batch: int) -> tuple[Tensor, Tensor] | None:
        while self.workers:
            try:
                if self.pool is None or self.pool.due != batch:
                    self.pool = None  # ends the old workers before new ones start
                    self.pool = WorkerPool(self.batches, self.workers, batch, self.stride)
                return self.pool.take(pinned=self.device.type == "cuda")
            except (EOFError, OSError) as error:
                cause = "it died; out of memory?" if isinstance(error, EOFError | ConnectionError) else str(error)
                self.pool, self.workers = None, self.workers // 2
                message = f"a worker that makes batches failed ({cause}); going on with {self.workers} workers"
                warnings.warn(message, stacklevel=2)
        return None


class WorkerPool:
    """Processes that take turns to make the batches `first`, `first + stride` and so on. They end with the pool."""

    def __init__(self, batches: Batches, workers: int, first: int, stride: int) -> None:
        context, count = multiprocessing.get_context("spawn"), workers * SLOTS_PER_WORKER
        shared = context.RawArray("B", count * batches.most_bytes)
        self.slots, self.due, self.stride = _slots(shared, count), first, stride
        self.processes: list[BaseProcess] = []
        self.pipes: list[Connection] = []
        weakref.finalize(self, _end, self.processes)
        for _ in range(workers):
            ours, theirs = context.Pipe()
            with theirs:  # once the worker alone holds that end, its death shows as the end of the pipe
                process = context.Process(target=_serve, args=(theirs, shared, count), daemon=True)
                process.start()
            self.processes.append(process)
            self.pipes.append(ours)
        # As an argument, a large data set would make each start wait for the imports of the worker before.
        pickled = pickle.dumps(batches)
        for pipe in self.pipes:
            pipe.send_bytes(pickled)
        for ahead in range(count):
            self._order(first + ahead * stride)

    def take(self, pinned: bool) -> tuple[Tensor, Tensor] | None:
        """Wait for the batch that is due. Returns it as `Batches.raw` does, or None if the worker could not make it."""
        pipe, slot = self._place(self.due)
        if not pipe.poll(PATIENCE_SECONDS):
            raise TimeoutError(f"no answer in {PATIENCE_SECONDS} seconds")
        made = None
        if answer := pipe.recv():
            shape, dtype, labels = answer
            shared = torch.from_numpy(np.ndarray(shape, dtype, self.slots[slot].data))
            made = shared.pin_memory() if pinned else shared.clone(), torch.from_numpy(labels)
        self._order(self.due + len(self.slots) * self.stride)
        self.due += self.stride
        return made

    def _place(self, batch: int) -> tuple[Connection, int]:
        """The pipe to the worker that makes this batch, and the slot that it writes to."""
        turn = batch // self.stride
        return self.pipes[turn % len(self.pipes)], turn % len(self.slots)

    def _order(self, batch: int) -> None:
        pipe, slot = self._place(batch)
        pipe.send((batch, slot))


def _slots(shared: Any, count: int) -> np.ndarray:
    return np.frombuffer(shared, np.uint8).reshape(count, -1)


def _end(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()


def _serve(pipe: Connection, shared: Any, count: int) -> None:
    """Make the batches that are ordered, until the training process goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the training process to handle
    tune_for_command()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        batches, slots = pipe.recv(), _slots(shared, count)
        while True:
            batch, slot = pipe.recv()
            answer = None
            # The training process then makes this batch itself, and so meets a bad image's error in the usual way.
            with suppress(Exception):
                pixels, labels = (part.numpy() for part in batches.raw(batch))
                np.ndarray(pixels.shape, pixels.dtype, slots[slot].data)[...] = pixels
                answer = pixels.shape, pixels.dtype, labels
            pipe.send(answer)
