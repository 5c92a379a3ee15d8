"""What is measured on a CPU and on a GPU. Each gives one part of the record."""

import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import torch

from repro import machine
from repro.bench import inference, peers, training
from repro.bench.footage import Clip, video_times
from repro.bench.training import Case
from repro.data.dataset import Sample
from repro.data.scenes import generated_scenes


@dataclass(frozen=True)
class Suite:
    frames: tuple[tuple[str, int], ...]  # nets and input sizes; the start is timed with the first
    profile: str  # of those nets
    rounds: int
    training: tuple[Case, ...]
    clips: tuple[Clip, ...] = ()
    scenes: int = 8
    steps: int = 0  # over which the throughput is taken


CPU = Suite(
    (
        ("bdig", 320),
        ("bdig", 192),
        ("bdig", 448),
        ("refinedet", 192),
        ("refinedet", 448),
        ("ganet", 192),
        ("ganet", 512),
    ),
    "paper",
    rounds=9,
    training=(
        Case("bdig", "cpu", 8, 15),
        Case("ganet", "cpu", 8, 15),
        Case("bdig", "paper", 2, 3),
        Case("ganet", "paper", 2, 3),
    ),
    clips=(
        Clip("bdig", "paper", (1920, 1080), 50),
        Clip("bdig", "cpu", (640, 512), 300),
        Clip("bdig", "cpu", (1920, 1080), 300),
    ),
)
GPU = Suite(
    (("bdig", 320), ("refinedet", 320), ("ganet", 512)),
    "paper",
    rounds=200,
    training=(Case("bdig", "paper", 16, 30),),
    steps=200,
)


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
    frames = [_progress(inference.against_peers(net, suite.profile, size, suite.rounds)) for net, size in suite.frames]
    net, size = suite.frames[0]
    measured = {
        "inference": sorted(frames, key=lambda row: (row["net"], row["size"])),
        "start": _progress(inference.second_start(net, suite.profile, size, min(suite.rounds, 5))),
        "training": [_progress(training.step_times(case, samples, torch.device("cpu"))) for case in suite.training],
        "video": [_progress(video_times(clip, samples)) for clip in suite.clips],
    }
    return _conditions(suite, began) | measured


def measure_gpu(suite: Suite, device: torch.device) -> dict[str, Any]:
    began, samples = time.monotonic(), _samples(suite)
    frames = [
        _progress(inference.frame_on_device(net, suite.profile, size, suite.rounds, device))
        for net, size in suite.frames
    ]
    steps = [
        _progress(training.step_times(case, samples, device))
        | {"images_per_second": training.images_per_second(case, samples, device, suite.steps)}
        for case in suite.training
    ]
    return _conditions(suite, began) | {"inference": frames, "training": steps}
