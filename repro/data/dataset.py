"""The one sample type that every reader gives. Boxes are xmin, ymin, xmax, ymax in the image's pixels."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repro.data.fingerprint import fingerprint


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its labels. The pixels stay on disk until `read` is called."""

    id: str  # the file's stem, or its path where stems repeat within the split
    read: Callable[[], np.ndarray]  # decodes the image, as (H, W, 3) uint8 BGR
    size: tuple[int, int]  # width, height
    boxes: np.ndarray  # (n, 4) float32
    labels: np.ndarray  # (n,) int64, from 1: 0 is the background
    difficult: np.ndarray  # (n,) bool
    ignore: np.ndarray  # (m, 4) float32: regions that were not labelled
    attributes: Mapping[str, str] = field(default_factory=dict)  # such as {"light": "night", "view": "front|side"}
    sequence: str = ""  # the video or flight that the image is from, if known
    file: Path | None = None  # the image, video or database that holds the pixels

    def attribute_values(self) -> list[tuple[str, str]]:
        """List (attribute, value) pairs; an attribute with several values gives one pair for each."""
        return [(name, value) for name, values in self.attributes.items() for value in values.split("|")]


@dataclass(frozen=True)
class Dataset:
    """The training and the test images of one data set, and how it is scored."""

    name: str
    classes: Sequence[str]  # the names of labels 1, 2, ...
    train: Sequence[Sample]
    test: Sequence[Sample]
    protocol: str = "voc"  # a key of repro.evaluation.protocols.PROTOCOLS
    generated: bool = False
    credit: str = ""
    layout: str = ""
    notices: Sequence[str] = ()  # what the reader left out or had to decide, and why
    faults: Sequence[str] = ()  # files that could not be read; `load_dataset` refuses a data set with any
    public: bool = False  # `--data NAME` gives anyone this very data set
    held_out: bool = False  # we chose the test images, for want of a split: they change when the folder does

    def map_samples(self, change: Callable[[Sample], Sample]) -> "Dataset":
        """Return this data set with `change` applied to every training and test sample."""
        return replace(self, train=list(map(change, self.train)), test=list(map(change, self.test)))

    def fingerprint(self) -> str:
        """Return a hash of all that a result depends on. Moving or copying the folder does not change it."""
        return fingerprint(self)


class Detections(NamedTuple):
    """What a detector found in one image."""

    boxes: np.ndarray  # (k, 4) float32
    labels: np.ndarray  # (k,) int64
    scores: np.ndarray  # (k,) float32


def class_key(name: str) -> str:
    """Return what class names are compared by, so that "Car", "car " and "CAR" are one class."""
    return unicodedata.normalize("NFC", name).strip().casefold()
