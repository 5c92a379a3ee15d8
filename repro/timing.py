"""Timing several contestants in turn, so that a change in the machine's load falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

_PAUSE = 0.02  # seconds in which the last contestant's idle threads stop spinning


def milliseconds(run: Callable[[], object]) -> float:
    """Time one call, including any work that it queued on a GPU."""
    start = time.perf_counter()
    run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def in_turn(contestants: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> dict[str, float]:
    """Return each contestant's median time in milliseconds. The order rotates from round to round."""
    names, times = list(contestants), {name: list[float]() for name in contestants}
    for index in range(warm_up + rounds):
        for name in names[index % len(names) :] + names[: index % len(names)]:
            time.sleep(0 if torch.cuda.is_initialized() else _PAUSE)
            times[name].append(milliseconds(contestants[name]))
    return {name: round(statistics.median(values[warm_up:]), 3) for name, values in times.items()}
