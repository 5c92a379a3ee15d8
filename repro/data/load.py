"""From a folder to a Dataset, whatever its layout."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from repro.data.attributes import with_attributes
from repro.data.dataset import Dataset, Sample
from repro.data.files import child, subfolders
from repro.data.known import recognised
from repro.data.notices import Notices
from repro.data.readers import caffe_lmdb, carpk, coco, stanford, uavdt, visdrone, voc, yolo
from repro.data.scenes import generated_scenes
from repro.data.verification import raise_first
from repro.errors import ReproError

# The most particular layout first.
READERS = (uavdt, stanford, voc, yolo, carpk, visdrone, coco, caffe_lmdb)
HELD_OUT = 0.2


def load_dataset(folder: Path | None, one_class: bool = False) -> Dataset:
    """The data set in `folder`, or the generated scenes. What was left out is printed once to stderr."""
    dataset = read_dataset(folder)
    raise_first(dataset.faults)
    for notice in dataset.notices:
        _print_once(f"{dataset.name}: {notice}")
    return as_one_class(dataset) if one_class else dataset


def read_dataset(folder: Path | None) -> Dataset:
    """Prints nothing, and leaves the faults of single files in `Dataset.faults`."""
    if folder is None:
        return generated_scenes()
    folder = Path(os.path.abspath(Path(folder).expanduser()))
    if not os.path.isdir(folder):
        raise ReproError(f"{folder}: not a folder; a data set is given by its top folder")
    notices = Notices()
    dataset, root = _read_layout(folder, notices)
    return _completed(dataset, root, child(root, "attributes.csv") or child(folder, "attributes.csv"), notices)


def as_one_class(dataset: Dataset) -> Dataset:
    """With every class as the one class "vehicle"."""
    train, test = (
        [replace(sample, labels=np.ones_like(sample.labels)) for sample in part]
        for part in (dataset.train, dataset.test)
    )
    return replace(dataset, classes=("vehicle",), train=train, test=test)


def _completed(dataset: Dataset, root: Path, attributes: Path | None, notices: Notices) -> Dataset:
    if not any(len(sample.boxes) for sample in (*dataset.train, *dataset.test)):
        if notices.faults:
            raise ReproError(notices.faults[0])
        raise ReproError("; ".join([f"{root}: no image with a box in this {dataset.layout} folder", *notices.lines()]))
    if repeated := [name for name, count in Counter(dataset.classes).items() if count > 1]:
        raise ReproError(f"{root}: two classes are called {repeated[0]!r}")
    dataset = recognised(_separated(dataset, notices))
    dataset = replace(dataset, train=_distinct_ids(dataset.train, root), test=_distinct_ids(dataset.test, root))
    if attributes:
        dataset = with_attributes(dataset, attributes, notices)
    return replace(dataset, notices=notices.lines(), faults=notices.faults)


def _read_layout(folder: Path, notices: Notices) -> tuple[Dataset, Path]:
    root = folder
    # An unpacked archive often wraps the data set in a folder or two.
    for _ in range(4):
        for reader in READERS:
            if dataset := reader.read(root, notices):
                return replace(dataset, name=dataset.name if dataset.credit else folder.name), root
        if len(inner := subfolders(root)) != 1:
            break
        root = inner[0]
    raise ReproError(
        f"{folder}: no data set found; expected the top folder of XDUAV, Stanford Drone, UAVDT, CARPK, PUCPR+, "
        "VisDrone, or of Pascal VOC, YOLO, COCO or LMDB data (docs/datasets.md shows each)"
    )


def _separated(dataset: Dataset, notices: Notices) -> Dataset:
    """Make sure that there are test images, and that none of them also trains."""
    tested = {(sample.file, sample.id) for sample in dataset.test}
    train, test = [sample for sample in dataset.train if (sample.file, sample.id) not in tested], dataset.test
    if dataset.train and not train:  # both splits name the same images
        train, test = list(dataset.train), []
    elif len(train) < len(dataset.train):
        shared = next(sample.id for sample in dataset.train if (sample.file, sample.id) in tested)
        notices.add("images left out of training, being test images too", shared, len(dataset.train) - len(train))
    held_out = dataset.held_out or not test
    if not test:
        # A block at the end, not a random draw: neighbouring frames would land on both sides.
        train.sort(key=lambda sample: (sample.file, sample.id))
        first = len(train) - max(1, round(HELD_OUT * len(train)))
        train, test = train[:first], train[first:]
        notices.add("images held out for testing, the last fifth by name, for want of a split", test[0].id, len(test))
    return replace(dataset, train=train, test=test, held_out=held_out)


def _distinct_ids(samples: Sequence[Sample], root: Path) -> list[Sample]:
    """Images of one stem, in different folders, go by their path."""
    uses = Counter(sample.id for sample in samples)
    return [
        replace(sample, id=Path(os.path.relpath(sample.file, root)).with_suffix("").as_posix())
        if uses[sample.id] > 1 and sample.file
        else sample
        for sample in samples
    ]


@cache
def _print_once(line: str) -> None:
    print(line, file=sys.stderr)
