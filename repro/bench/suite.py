"""What is measured on a CPU and on a GPU. Each gives one part of the record."""

import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import torch

from repro import machine
from repro.bench import inference, peers, training
from repro.bench.training import Case
from repro.data.dataset import Sample
from repro.data.scenes import generated_scenes


@dataclass(frozen=True)
class Suite:
    nets: tuple[str, ...]
    profile: str  # of the nets that infer
    sizes: tuple[int, ...]
    rounds: int
    training: tuple[Case, ...]
    scenes: int = 8
    steps: int = 0  # over which the throughput is taken


NETS = ("bdig", "refinedet", "ganet")
CPU = Suite(
    NETS,
    "paper",
    sizes=(160, 320, 512),
    rounds=5,
    training=(
        Case("bdig", "cpu", 8, 15),
        Case("ganet", "cpu", 8, 15),
        Case("bdig", "paper", 2, 3),
        Case("ganet", "paper", 2, 3),
    ),
)
GPU = Suite(NETS, "paper", sizes=(320,), rounds=200, training=(Case("bdig", "paper", 16, 30),), steps=200)


def _progress(row: dict[str, Any]) -> dict[str, Any]:
    times = ", ".join(f"{name} {ms:.1f}" for name, ms in row["ms"].items())
    print(f"{row['net']} at {row['size']}: {times} ms", file=sys.stderr, flush=True)
    return row


def _samples(suite: Suite) -> tuple[Sample, ...]:
    return tuple(generated_scenes().train[: suite.scenes])


def _conditions(suite: Suite, began: float) -> dict[str, Any]:
    return {
        "hardware": machine.hardware(),
        "commit": machine.commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "versions": peers.versions(),
        "rounds": suite.rounds,
        "seconds": round(time.monotonic() - began),
    }


def measure_cpu(suite: Suite) -> dict[str, Any]:
    began, samples = time.monotonic(), _samples(suite)
    rows = (row for net in suite.nets for row in inference.against_peers(net, suite.profile, suite.sizes, suite.rounds))
    middle = suite.sizes[len(suite.sizes) // 2]
    measured = {
        "inference": [_progress(row) for row in rows],
        "start": _progress(inference.second_start(suite.nets[0], suite.profile, middle, min(suite.rounds, 3))),
        "training": [_progress(training.step_times(case, samples, torch.device("cpu"))) for case in suite.training],
    }
    return _conditions(suite, began) | measured


def measure_gpu(suite: Suite, device: torch.device) -> dict[str, Any]:
    began, samples = time.monotonic(), _samples(suite)
    frames = [
        _progress(inference.frame_on_device(net, suite.profile, size, suite.rounds, device))
        for net in suite.nets
        for size in suite.sizes
    ]
    steps = [
        _progress(training.step_times(case, samples, device))
        | {"images_per_second": training.images_per_second(case, samples, device, suite.steps)}
        for case in suite.training
    ]
    return _conditions(suite, began) | {"inference": frames, "training": steps}
