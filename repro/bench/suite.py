"""What is measured on a CPU and on a GPU. Each gives one part of the record."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import torch

from repro import machine
from repro.bench import inference, peers, training
from repro.bench.footage import Clip, video_times
from repro.bench.training import Case
from repro.data.dataset import Sample
from repro.data.scenes import generated_scenes


class Frame(NamedTuple):
    """A net to time in inference, for about so many seconds with all its peers."""

    net: str
    profile: str
    size: int
    seconds: float = 0


@dataclass(frozen=True)
class Suite:
    frames: tuple[Frame, ...]  # the start of a process is timed with the first
    rounds: int  # of that start, and of inference on a GPU
    training: tuple[Case, ...]
    clips: tuple[Clip, ...] = ()
    scenes: int = 8
    steps: int = 0  # over which the throughput is taken
    seconds_per_file: float = 0  # for each net from a prototxt


CPU = Suite(
    (
        Frame("bdig", "paper", 320, 15),
        Frame("refinedet", "paper", 320, 12),
        Frame("ganet", "paper", 512, 15),
        Frame("ganet-resnet50", "paper", 512, 10),
        Frame("bdig", "cpu", 352, 4),
        Frame("ganet", "cpu", 352, 4),
    ),
    rounds=3,
    training=(
        Case("bdig", "cpu", 4, 15),
        Case("ganet", "cpu", 16, 15),
        Case("bdig", "paper", 1, 3),
        Case("ganet", "paper", 1, 3),
    ),
    clips=(
        Clip("bdig", "paper", (1920, 1080), 24, 1),
        Clip("bdig", "cpu", (640, 512), 300, 1),
        Clip("bdig", "cpu", (1920, 1080), 300, 1),
    ),
    seconds_per_file=3,
)
GPU = Suite(
    (Frame("bdig", "paper", 320), Frame("refinedet", "paper", 320), Frame("ganet", "paper", 512)),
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


def _conditions(suite: Suite, began: float, device: torch.device) -> dict[str, Any]:
    return {
        "hardware": machine.hardware(device),
        "commit": machine.commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "versions": peers.versions(),
        "rounds": suite.rounds,
        "seconds": round(time.monotonic() - began),
    }


def _files(suite: Suite, paths: Sequence[Path]) -> list[dict[str, Any]]:
    nets = [inference.deploy_net(path) for path in paths]  # a faulty file is refused before any timing
    return [_progress(inference.net_from_file(net, suite.seconds_per_file)) for net in nets]


def measure_cpu(suite: Suite, zoo: Sequence[Path] = ()) -> dict[str, Any]:
    began, samples = time.monotonic(), _samples(suite)
    measured = {
        "inference": [_progress(inference.own_net(*frame)) for frame in suite.frames],
        "zoo": _files(suite, zoo),
        "start": _progress(inference.second_start(*suite.frames[0][:3], suite.rounds)),
        "training": [_progress(training.step_times(case, samples, torch.device("cpu"))) for case in suite.training],
        "video": [_progress(video_times(clip, samples)) for clip in suite.clips],
    }
    return _conditions(suite, began, torch.device("cpu")) | measured


def measure_files(suite: Suite, paths: Sequence[Path]) -> dict[str, Any]:
    """Time a user's own nets on the CPU."""
    began, rows = time.monotonic(), _files(suite, paths)
    return _conditions(suite, began, torch.device("cpu")) | {"inference": rows}


def measure_gpu(suite: Suite, device: torch.device) -> dict[str, Any]:
    began, samples = time.monotonic(), _samples(suite)
    frames = [_progress(inference.frame_on_device(*frame[:3], suite.rounds, device)) for frame in suite.frames]
    steps = [
        _progress(training.step_times(case, samples, device))
        | {"images_per_second": training.images_per_second(case, samples, device, suite.steps)}
        for case in suite.training
    ]
    return _conditions(suite, began, device) | {"inference": frames, "training": steps}


def measure_exact(suite: Suite, device: torch.device) -> dict[str, Any]:
    """Time only the plain float32 path, which `--exact` gives the other commands."""
    began, samples = time.monotonic(), _samples(suite)
    frames = [inference.plain_frame(*frame[:3], suite.rounds, device) for frame in suite.frames]
    steps = [training.plain_step(case, samples, device) for case in suite.training]
    return _conditions(suite, began, device) | {"inference": frames, "training": steps}
