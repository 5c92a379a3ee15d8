"""VisDrone's detection task: a folder for each split, with images and one text file of boxes for each."""

import re
from dataclasses import replace
from pathlib import Path

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, files_in, paired, subfolders
from repro.data.ignored_regions import half_ignored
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
OTHERS = len(CLASSES) + 1  # a class of odd vehicles, which is not scored
CREDIT = "VisDrone team, Tianjin University"
COLUMNS = "left, top, width, height, score, class, truncation, occlusion"


def read(folder: Path, notices: Notices) -> Dataset | None:
    splits = {}
    for path in [folder, *subfolders(folder)]:
        root = child(path, path.name) or path  # unpacked into a folder of its own name
        images, labels = child(root, "images"), child(root, "annotations")
        name = split_named(path.name) or ("train" if path == folder else "")
        if name and images and labels and (texts := files_in(labels, (".txt",), deep=True)):
            found = by_stem(files_in(images, IMAGE_SUFFIXES, deep=True), images)
            splits[name] = found, paired(found, by_stem(texts, labels))
    if not splits:
        return None
    train, test = (_split(*part, folder, notices) if part else [] for part in choose_splits(splits, folder, notices))
    return Dataset("visdrone", CLASSES, train, test, "visdrone", credit=CREDIT, layout="VisDrone")


def _split(images: dict[str, Path], labels: dict[str, Path], folder: Path, notices: Notices) -> list[Sample]:
    stems = [stem for part in split_stems({}, images, labels, folder, notices) for stem in part]
    return notices.build_each(lambda stem: _sample(images[stem], labels[stem], notices), stems)


def _sample(image: Path, path: Path, notices: Notices) -> Sample:
    """Follow the toolkit: class 0 marks ignored regions, and a box that lies half inside them does not count."""
    table, size = Table(path, COLUMNS), image_size(image)
    boxes, labels = corners(table.box_columns("left")), table.whole_numbers("class", range(OTHERS + 1))
    regions, scored = boxes[labels == 0], (labels > 0) & (labels < OTHERS)
    covered = scored & half_ignored(boxes, regions, size)
    notices.add("boxes left out, lying half inside ignored regions", path, int(covered.sum()))
    notices.add("boxes left out, of the class 'others'", path, int((labels == OTHERS).sum()))
    used, difficult = labels * (scored & ~covered), table["score"] == 0
    sample = image_sample(image, size, boxes, used, table.place, notices, difficult=difficult, ignore=regions)
    video = re.match(r"\d{7}(?=_)", image.stem)
    return replace(sample, sequence=video[0]) if video else sample
