"""Checks that run before training, so that a bad image does not stop it midway."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.images import images_at_once
from repro.errors import ReproError
from repro.resources import usable_cores

_CHUNK = 16  # images handed to a thread at once; for small ones, the handing over costs as much as decoding


class Inspection(NamedTuple):
    fault: str = ""
    digest: bytes = b""  # of the pixels, where one was asked for


def verify(dataset: Dataset) -> None:
    """Raise now what would otherwise stop a training run midway."""
    raise_first(missing_boxes(dataset))
    if not dataset.generated:
        raise_first([each.fault for each in inspect_images([*dataset.train, *dataset.test]) if each.fault])


def missing_boxes(dataset: Dataset) -> list[str]:
    """Return a fault for each split that has nothing to learn, or to find."""
    faults = []
    if not any(len(sample.boxes) for sample in dataset.train):
        alone = "; its only labelled image is held out for testing" * dataset.held_out
        faults.append(f"{dataset.name}: the training split has no boxes{alone}")
    if not any((~sample.difficult).any() for sample in dataset.test):
        faults.append(f"{dataset.name}: the test split has no boxes to find")
    return faults


def raise_first(faults: Sequence[str]) -> None:
    if faults:
        others = f" (and {len(faults) - 1:,} more; `uav-repro data` lists them)" if len(faults) > 1 else ""
        raise ReproError(faults[0] + others)


def inspect_images(samples: Sequence[Sample], digest: Callable[[np.ndarray], bytes] | None = None) -> list[Inspection]:
    """Decode every image and check its size. No pixels are kept, so memory does not grow with the data set."""

    def inspect(sample: Sample) -> Inspection:
        try:
            pixels = sample.read()
        except ReproError as error:
            return Inspection(str(error))
        (height, width), expected = pixels.shape[:2], sample.size
        if (width, height) != expected:
            return Inspection(f"{sample.file}: is {width}x{height}, but its labels are for {expected[0]}x{expected[1]}")
        return Inspection(digest=digest(pixels) if digest else b"")

    pool = ThreadPoolExecutor(images_at_once((sample.size for sample in samples), min(usable_cores(), 8)))
    try:
        chunks = (samples[start : start + _CHUNK] for start in range(0, len(samples), _CHUNK))
        return [each for part in pool.map(lambda chunk: list(map(inspect, chunk)), chunks) for each in part]
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the rest
