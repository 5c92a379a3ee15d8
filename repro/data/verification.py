"""Decoding every image once, so that a bad one stops nothing midway."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.errors import ReproError

_CHUNK = 16  # images handed to a thread at once; for small ones, the handing over costs as much as decoding


class Inspection(NamedTuple):
    fault: str = ""
    digest: bytes = b""  # of the pixels


def verify(dataset: Dataset) -> None:
    """Raise now what would otherwise stop a training run midway."""
    raise_first(missing_boxes(dataset))
    if not dataset.generated:
        raise_first([each.fault for each in inspect_images([*dataset.train, *dataset.test]) if each.fault])


def missing_boxes(dataset: Dataset) -> list[str]:
    """A fault for each split that has nothing to learn, or to find."""
    faults = []
    if not any(len(sample.boxes) for sample in dataset.train):
        faults.append(f"{dataset.name}: the training split has no boxes")
    if not any((~sample.difficult).any() for sample in dataset.test):
        faults.append(f"{dataset.name}: the test split has no boxes to find")
    return faults


def raise_first(faults: Sequence[str]) -> None:
    if faults:
        others = f" (and {len(faults) - 1:,} more; `uav-repro data` lists them)" if len(faults) > 1 else ""
        raise ReproError(faults[0] + others)


def inspect_images(samples: Sequence[Sample]) -> list[Inspection]:
    """No pixels are kept, so memory does not grow with the images."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        chunks = (samples[start : start + _CHUNK] for start in range(0, len(samples), _CHUNK))
        return [each for part in pool.map(lambda chunk: list(map(_inspect, chunk)), chunks) for each in part]
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the rest


def _inspect(sample: Sample) -> Inspection:
    try:
        pixels = sample.read()
    except ReproError as error:
        return Inspection(str(error))
    (height, width), expected = pixels.shape[:2], sample.size
    if (width, height) != expected:
        return Inspection(f"{sample.file}: is {width}x{height}, but its labels are for {expected[0]}x{expected[1]}")
    return Inspection(digest=hashlib.sha256(np.ascontiguousarray(pixels).data).digest())
