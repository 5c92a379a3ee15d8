"""Reading a folder as a Dataset, whatever its layout."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from repro.data import public
from repro.data.attributes import with_attributes
from repro.data.dataset import Dataset, Sample
from repro.data.files import child, subfolders
from repro.data.known import recognised
from repro.data.notices import Notices
from repro.data.readers import caffe_lmdb, carpk, coco, stanford, uavdt, visdrone, voc, yolo, yolo_settings
from repro.data.scenes import generated_scenes
from repro.data.sequences import with_sequence_from_name
from repro.data.tidying import separated, with_spellings_merged, without_repeats
from repro.data.verification import raise_first
from repro.errors import ReproError

# The most particular layout comes first.
READERS = (
    public.read_checkout,
    *(layout.read for layout in (uavdt, stanford, voc, yolo, carpk, visdrone, coco, caffe_lmdb)),
    voc.read_subfolders,
    yolo.read_subfolders,
)


def load_dataset(folder: Path | None, one_class: bool = False) -> Dataset:
    """Return the data set in `folder`, and print to stderr what was left out of it.

    `folder` may also be a YOLO YAML file, the name of a public data set, or None for the generated scenes.
    """
    dataset = read_dataset(folder)
    raise_first(dataset.faults)
    for notice in dataset.notices:
        _print_once(f"{dataset.name}: {notice}")
    return as_one_class(dataset) if one_class else dataset


def read_dataset(folder: Path | None) -> Dataset:
    """Like `load_dataset`, but print nothing, and collect the faults of single files in `Dataset.faults`."""
    if folder is None:
        return generated_scenes()
    name, folder, notices = str(folder), Path(os.path.abspath(Path(folder).expanduser())), Notices()
    if name in public.PUBLIC_SETS and not os.path.isdir(folder):
        dataset, root = public.read_by_name(name, notices)
    elif folder.suffix.lower() in yolo_settings.SUFFIXES and os.path.isfile(folder):
        dataset, root = _read_yaml(folder, notices), folder.parent
    elif os.path.isdir(folder):
        dataset, root = _read_layout(folder, notices)
    else:
        names = " or ".join(public.PUBLIC_SETS)
        raise ReproError(f"{folder}: not a folder; give a data set's top folder, a YOLO YAML file, or the name {names}")
    return _completed(dataset, root, child(root, "attributes.csv") or child(folder, "attributes.csv"), notices)


def as_one_class(dataset: Dataset) -> Dataset:
    """Merge all classes into the one class "vehicle"."""
    merged = dataset.map_samples(lambda sample: replace(sample, labels=np.ones_like(sample.labels)))
    return replace(merged, classes=("vehicle",))


def _completed(dataset: Dataset, root: Path, attributes: Path | None, notices: Notices) -> Dataset:
    if not any(len(sample.boxes) for sample in (*dataset.train, *dataset.test)):
        if notices.faults:
            raise ReproError(notices.faults[0])
        raise ReproError("; ".join([f"{root}: no image with a box in this {dataset.layout} folder", *notices.lines()]))
    if repeated := [name for name, count in Counter(dataset.classes).items() if count > 1]:
        raise ReproError(f"{root}: two classes are called {repeated[0]!r}")
    dataset = without_repeats(with_spellings_merged(dataset), notices)
    dataset = recognised(separated(dataset, notices))
    dataset = replace(dataset, train=_distinct_ids(dataset.train, root), test=_distinct_ids(dataset.test, root))
    dataset = dataset.map_samples(with_sequence_from_name)
    if attributes:
        dataset = with_attributes(dataset, attributes, notices)
    return replace(dataset, notices=notices.lines(), faults=notices.faults)


def _read_yaml(path: Path, notices: Notices) -> Dataset:
    settings = yolo_settings.read_settings(path)
    if settings and (dataset := yolo.read_with(settings, path.parent, notices)):
        return dataset
    raise ReproError(f"{path}: leads to no labelled images; expected a YOLO file with train, val and names")


def _read_layout(folder: Path, notices: Notices) -> tuple[Dataset, Path]:
    root = folder
    # An unpacked archive often wraps the data set in a folder or two.
    for _ in range(4):
        for read in READERS:
            if dataset := read(root, notices):
                return replace(dataset, name=dataset.name if dataset.credit or dataset.public else folder.name), root
        if len(inner := subfolders(root)) != 1:
            break
        root = inner[0]
    raise ReproError(
        f"{folder}: no data set found; expected the top folder of XDUAV, Stanford Drone, UAVDT, CARPK, PUCPR+, "
        "VisDrone, or of Pascal VOC, YOLO, COCO or LMDB data (docs/datasets.md shows each)"
    )


def _distinct_ids(samples: Sequence[Sample], root: Path) -> list[Sample]:
    """Where images in different folders share a stem, make their paths their ids."""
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
