"""A training step: tuned in both precisions against eager PyTorch, and the share of data and matching in it."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import nn

from converters import Solver
from converters.fast import choose_precision
from converters.layers import MultiBoxLoss
from repro.bench.page import EAGER
from repro.data.dataset import Sample
from repro.data.known import XDUAV_CLASSES
from repro.families import NETS, recipe_of
from repro.families.files import complete_solver, net_files
from repro.families.ganet.maps import GANetTargets
from repro.timing import in_turn, milliseconds
from repro.training.feed import batch_feed


class Case(NamedTuple):
    net: str
    profile: str
    batch: int
    rounds: int


def _solver(case: Case, samples: Sequence[Sample], device: torch.device, precision: str | None) -> Solver:
    """Make a solver on generated scenes. It is tuned if a precision is given."""
    recipe = recipe_of(case.net, case.profile)
    # From random weights, the paper's learning rate could diverge within these few steps.
    recipe = recipe.changed(batch=case.batch, solver={**recipe.schedule.solver, "iter_size": 1, "base_lr": 1e-7})
    with TemporaryDirectory() as folder:
        for name, text in net_files(case.net, NETS[case.net], recipe, XDUAV_CLASSES).items():
            Path(folder, name).write_text(text)
        solver = Solver(Path(folder, "solver.prototxt"), device=device, tuned=bool(precision), precision=precision)
    complete_solver(solver.param, recipe)
    solver.feed = batch_feed(solver, samples, recipe.augmentation)
    return solver


@contextmanager
def _time_in_targets() -> Iterator[list[float]]:
    """Collect the milliseconds of the layers that match, mine and draw targets; a MultiBoxLoss counts whole."""
    starts, spent = list[float](), list[float]()

    def enter(module: nn.Module, *_: object) -> None:
        starts.append(time.perf_counter())

    def leave(module: nn.Module, *_: object) -> None:
        elapsed = time.perf_counter() - starts.pop()
        if isinstance(module, MultiBoxLoss | GANetTargets):
            spent.append(elapsed * 1e3)

    hooks = nn.modules.module
    with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave):
        yield spent


def _has_bfloat16(device: torch.device) -> bool:
    """Tell whether the device computes in bfloat16 natively. Timing an emulation would take minutes."""
    return choose_precision(device) == "bfloat16" or (device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def step_times(case: Case, samples: Sequence[Sample], device: torch.device) -> dict[str, Any]:
    """Time a step of each solver on the same batch, made beforehand. On a CPU, making one is timed apart."""
    precisions = {EAGER: None, "float32": "float32"} | ({"bfloat16": "bfloat16"} if _has_bfloat16(device) else {})
    solvers = {name: _solver(case, samples, device, precision) for name, precision in precisions.items()}
    default = solvers[choose_precision(device)]
    batch = default.feed(0)
    steps = {name: partial(solver.step, **batch) for name, solver in solvers.items()}
    row = case._asdict() | {"size": batch["data"].shape[-1], "default": default.precision}
    row["ms"] = in_turn(steps, case.rounds, warm_up=1 if device.type == "cpu" else 5)
    if device.type == "cpu":
        batches = [partial(default.feed, number) for number in range(5)]
        for make in batches:
            make()  # reads the images into the feed's cache, as the first epoch does
        row["data_ms"] = round(statistics.median(map(milliseconds, batches)), 3)
        with _time_in_targets() as spent:
            for _ in range(repeats := max(case.rounds // 3, 1)):
                default.step(**batch)
        row["matching_ms"] = round(sum(spent) / repeats, 3)
    return row


def plain_step(case: Case, samples: Sequence[Sample], device: torch.device) -> dict[str, Any]:
    """Time one step of the untuned solver, on a batch made beforehand."""
    solver = _solver(case, samples, device, None)
    batch = solver.feed(0)
    times = in_turn({EAGER: partial(solver.step, **batch)}, case.rounds)
    return case._asdict() | {"size": batch["data"].shape[-1], "ms": times}


def images_per_second(case: Case, samples: Sequence[Sample], device: torch.device, steps: int) -> float:
    """Measure the throughput with augmentation. Untimed steps first compile the net and use up prefetched batches."""
    solver = _solver(case, samples, device, choose_precision(device))

    def train() -> None:
        for _ in range(steps):
            solver.step()

    train()
    return round(case.batch * steps / milliseconds(train) * 1e3, 1)
