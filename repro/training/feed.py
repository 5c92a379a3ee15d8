"""Handing a solver its batches: at once on a CPU, and from worker processes beside a GPU."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from converters import Solver
from repro.data.dataset import Sample
from repro.errors import ReproError
from repro.families import data_layers
from repro.preprocessing import Preprocessing
from repro.recipe import FINISH_SHARE, FINISH_STAGE, Augmentation
from repro.resources import usable_cores, usable_memory
from repro.training.batches import Batches
from repro.training.workers import Prefetched

MAX_WORKERS = 14
WORKER_BYTES = 600 << 20  # an allowance for one worker without its cache: its imports, the labels and a batch
MAX_CACHE_BYTES = 1200 << 20  # of decoded images, in each process that makes batches
WORKERS_SHARE = CACHES_SHARE = 0.25  # of the memory; the other half is left to the training process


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
    workers, cache_bytes = share_resources(solver.net.device.type != "cpu")
    batches = Batches(stages, samples, solver.param.random_seed, wanted, steps, cache_bytes)
    return Prefetched(batches, workers, solver.world.size, solver.net.device)


def share_resources(with_workers: bool) -> tuple[int, int]:
    """Choose the number of workers and the bytes of each one's image cache, from what this process may use."""
    trainers = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's processes on this machine
    cores, memory = usable_cores() // trainers, usable_memory() // trainers
    workers = max(min(cores - 1, int(WORKERS_SHARE * memory) // WORKER_BYTES, MAX_WORKERS), 0) if with_workers else 0
    return workers, min(int(CACHES_SHARE * memory) // max(workers, 1), MAX_CACHE_BYTES)
