"""Decoding every image once, so that a bad one stops nothing midway."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.errors import ReproError


class Inspection(NamedTuple):
    fault: str = ""
    digest: bytes = b""  # of the pixels


def verify(dataset: Dataset) -> None:
    """Raise now what would otherwise stop a training run midway."""
    if not any(len(sample.boxes) for sample in dataset.train):
        raise ReproError(f"{dataset.name}: the training split has no boxes")
    if not any((~sample.difficult).any() for sample in dataset.test):
        raise ReproError(f"{dataset.name}: the test split has no boxes to find")
    if not dataset.generated:
        raise_first([each.fault for each in inspect_images([*dataset.train, *dataset.test]) if each.fault])


def raise_first(faults: Sequence[str]) -> None:
    if faults:
        others = f" (and {len(faults) - 1:,} more; `uav-repro data` lists them)" if len(faults) > 1 else ""
        raise ReproError(faults[0] + others)


def inspect_images(samples: Sequence[Sample]) -> list[Inspection]:
    """No pixels are kept, so memory does not grow with the images."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        return list(pool.map(_inspect, samples))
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
