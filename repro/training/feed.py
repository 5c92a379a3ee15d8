"""Handing a solver its batches: at once on a CPU, and from worker processes beside a GPU."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from converters import Solver
from repro.data.dataset import Sample
from repro.errors import ReproError
from repro.families import data_layers
from repro.preprocessing import Preprocessing
from repro.recipe import FINISH_SHARE, FINISH_STAGE, Augmentation
from repro.training.batches import Batches

MAX_WORKERS = 14


def batch_feed(
    solver: Solver, samples: Sequence[Sample], wanted: Augmentation | None = None, steps: Preprocessing | None = None
) -> Callable[[int], dict[str, Tensor]]:
    """The solver's feed. Beside a GPU, worker processes prepare batches ahead; on a CPU they would only compete."""
    sources = [node for node in solver.net.nodes if node.module is None]
    if len(sources) != 1 or not data_layers([sources[0].layer.proto]):
        raise ReproError(f"{solver.net.path}: to train on a data set, the net needs one AnnotatedData layer")
    stages = {0: sources[0].layer}
    for proto in solver.net.definition.layer:
        if any(FINISH_STAGE in rule.stage for rule in proto.include) and proto.type == sources[0].type:
            iteration = solver.param.max_iter - int(FINISH_SHARE * solver.param.max_iter)
            stages[solver.world.batch_numbers(iteration).start - solver.rank] = replace(stages[0], proto=proto)
    batches = Batches(stages, samples, solver.param.random_seed, wanted, steps)
    workers = min((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, MAX_WORKERS)
    if solver.net.device.type == "cpu" or workers < 1:
        return batches.__getitem__
    return Prefetched(batches, workers, solver.world.size)


class Prefetched:
    """Makes the batches that follow the one asked for, `stride` apart, in worker processes."""

    def __init__(self, batches: Batches, workers: int, stride: int) -> None:
        self.batches, self.workers, self.stride = batches, workers, stride
        self.expected = -1

    def __call__(self, batch: int) -> dict[str, Tensor]:
        if batch != self.expected:
            loader: DataLoader[dict[str, Tensor]] = DataLoader(
                self.batches,
                batch_size=None,
                sampler=range(batch, sys.maxsize, self.stride),
                num_workers=self.workers,
                pin_memory=torch.cuda.is_available(),
                multiprocessing_context="fork",  # samples hold closures, which cannot be sent to a new process
                worker_init_fn=lambda _: cv2.setNumThreads(0),
            )
            self.coming = iter(loader)
        self.expected = batch + self.stride
        return next(self.coming)
