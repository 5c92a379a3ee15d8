"""VisDrone's detection task: a folder for each split, with images and one text file of boxes for each."""

import re
from pathlib import Path

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, files_in, subfolders
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.samples import corners, image_sample
from repro.data.readers.splits import choose_splits, split_named, split_stems
from repro.data.readers.table import Table

CLASSES = (
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
)
OTHERS = len(CLASSES) + 1  # like class 0, not scored
CREDIT = "VisDrone team, Tianjin University"
COLUMNS = "left, top, width, height, score, class, truncation, occlusion"


def read(folder: Path, notices: Notices) -> Dataset | None:
    splits = {}
    for path in [folder, *subfolders(folder)]:
        root = child(path, path.name) or path  # unpacked into a folder of its own name
        images, labels = child(root, "images"), child(root, "annotations")
        name = split_named(path.name) or ("train" if path == folder else "")
        if name and images and labels and (texts := files_in(labels, (".txt",))):
            splits[name] = by_stem(files_in(images, IMAGE_SUFFIXES), images), by_stem(texts, labels)
    if not splits:
        return None
    train, test = (_split(*part, folder, notices) if part else [] for part in choose_splits(splits, folder, notices))
    return Dataset("visdrone", CLASSES, train, test, "plain", credit=CREDIT, layout="VisDrone")


def _split(images: dict[str, Path], labels: dict[str, Path], folder: Path, notices: Notices) -> list[Sample]:
    stems, _ = split_stems({}, images, labels, folder, notices)
    return notices.build_each(lambda stem: _sample(images[stem], labels[stem], notices), stems)


def _sample(image: Path, path: Path, notices: Notices) -> Sample:
    table = Table(path, COLUMNS)
    boxes, labels = corners(table.box_columns("left")), table.whole_numbers("class", range(OTHERS + 1))
    ignored = (labels == 0) | (labels == OTHERS) | (table["score"] == 0)
    video = re.match(r"\d{7}(?=_)", image.stem)
    sequence = video[0] if video else ""
    return image_sample(
        image,
        image_size(image),
        boxes,
        labels * ~ignored,
        table.place,
        notices,
        ignore=boxes[ignored],
        sequence=sequence,
    )
