"""Caffe's LMDB databases of AnnotatedDatum records, as SSD's and RefineDet's create_data.sh write them."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from converters.formats.lmdb_source import LmdbSource, annotation_rows
from repro.data.dataset import Dataset, Sample
from repro.data.files import caffe_errors, child, subfolders
from repro.data.images import stored_size
from repro.data.notices import Notices
from repro.data.readers.classes import MAX_CLASSES, find_label_map
from repro.data.readers.samples import as_boxes, clip_boxes
from repro.data.readers.splits import choose_splits, split_named
from repro.errors import ReproError


def read(folder: Path, notices: Notices) -> Dataset | None:
    home = child(folder, "lmdb")
    splits: dict[str, Path] = {}
    for path in [folder, *subfolders(folder), *(subfolders(home) if home else [])]:
        name = split_named(path.name) or "train"
        if (path / "data.mdb").is_file() and splits.setdefault(name, path) != path:
            raise ReproError(f"{path}: {splits[name].name} is for {name!r} too; name each LMDB after its split")
    if not splits:
        return None
    above = [folder.parent] if folder in splits.values() else []
    train, test = choose_splits(splits, folder, notices)
    classes = find_label_map(folder, *above)  # without one, the classes go by their numbers
    most = len(classes.names) if classes else MAX_CLASSES
    parts = [_samples(path, most, notices) if path else [] for path in (train, test)]
    highest = max((sample.labels.max(initial=0) for part in parts for sample in part), default=0)
    names = classes.names if classes else [str(label) for label in range(1, highest + 1)]
    return Dataset(folder.name, names, parts[0], parts[1], "voc", layout="LMDB")


def _samples(path: Path, classes: int, notices: Notices) -> list[Sample]:
    with caffe_errors():
        source = LmdbSource(path, annotated=True)
    samples = notices.build_each(lambda index: _sample(source, index, classes, notices), range(len(source)))
    # A key is a serial number and the image's path. The stem will do where no other record has it.
    stems = [PurePosixPath(re.sub(r"^\d{8}_", "", sample.id)).stem for sample in samples]
    uses = Counter(stems)
    return [replace(each, id=stem) if uses[stem] == 1 else each for each, stem in zip(samples, stems, strict=True)]


def _sample(source: LmdbSource, index: int, classes: int, notices: Notices) -> Sample:
    key = source.keys[index].decode(errors="replace")
    where = f"{source.path}, record {key!r}"
    with caffe_errors():
        record = source.record(index)
    datum, rows = record.datum, annotation_rows(record)
    size = stored_size(datum.data, where) if datum.encoded else (datum.width, datum.height)
    if not datum.data or min(size) <= 0:
        raise ReproError(f"{where}: not an AnnotatedDatum with an 8-bit image")
    labels = rows[:, 0].astype(np.int64)
    for label in labels[(labels < 1) | (labels > classes)]:
        raise ReproError(f"{where}: unknown class {label}; the labels run from 1 to {classes}")
    # Rounding undoes the error of float32 shares, which gives the XML's coordinates back.
    boxes = as_boxes((rows[:, 2:6].astype(np.float64) * (size * 2)).round(3))
    boxes, usable = clip_boxes(boxes, size, lambda _: where, notices)
    return Sample(
        id=key,
        read=partial(_pixels, source, index),
        size=size,
        boxes=boxes[usable],
        labels=labels[usable],
        difficult=rows[usable, 6] != 0,
        ignore=as_boxes([]),
        file=source.path / "data.mdb",
    )


def _pixels(source: LmdbSource, index: int) -> np.ndarray:
    with caffe_errors():
        pixels = source.pixels(source.record(index).datum, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return pixels[:, :, [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]].copy()
