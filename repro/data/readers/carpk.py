"""CARPK and PUCPR+: one text file of car boxes for each image, and a list for each split."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, files_in, paired, subfolders
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.samples import as_boxes, image_sample
from repro.data.readers.splits import split_lists, split_stems
from repro.data.readers.table import Table
from repro.errors import ReproError

CREDIT = "Hsieh, Lin and Hsu, ICCV 2017"
# The layout is the same, so the images' names tell the two apart.
CARPK_NAME = re.compile(r"(\d{8}_[A-Za-z]+)_\d+")
PUCPR_NAME = re.compile(r"\d+_(Sunny|Cloudy|Rainy)")


def read(folder: Path, notices: Notices) -> Dataset | None:
    kits = [path.name for path in subfolders(folder) if path.name.lower().endswith("_devkit")]
    if len(kits) > 1:
        raise ReproError(f"{folder}: holds {' and '.join(kits)}; give one of them as the folder")
    root = child(folder, *(f"{kit}/data" for kit in kits), "data") or folder
    image_folder, label_folder, list_folder = (child(root, name) for name in ("Images", "Annotations", "ImageSets"))
    if not (image_folder and label_folder and list_folder):
        return None
    images = by_stem(files_in(image_folder, IMAGE_SUFFIXES, deep=True), image_folder)
    labels = paired(images, by_stem(files_in(label_folder, (".txt",), deep=True), label_folder))
    parts = split_stems(split_lists(list_folder), images, labels, root, notices)
    train, test = (notices.build_each(lambda s: _sample(images[s], labels[s], notices), stems) for stems in parts)
    dataset = Dataset(folder.name, ("car",), train, test, "counting", layout="CARPK")
    for name, pattern in (("carpk", CARPK_NAME), ("pucpr", PUCPR_NAME)):
        if all(pattern.fullmatch(sample.id) for sample in train + test):
            return replace(dataset, name=name, credit=CREDIT)
    return dataset


def _sample(image: Path, path: Path, notices: Notices) -> Sample:
    table = Table(path, "x1, y1, x2, y2, class")
    boxes = as_boxes(table.box_columns("x1"))
    sample = image_sample(image, image_size(image), boxes, np.ones(len(boxes)), table.place, notices)
    if flight := CARPK_NAME.fullmatch(image.stem):
        return replace(sample, sequence=flight[1])
    if weather := PUCPR_NAME.fullmatch(image.stem):
        return replace(sample, attributes={"weather": weather[1].lower()})
    return sample
