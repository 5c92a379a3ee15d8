"""Pascal VOC: one XML file for each image. XDUAV is laid out so, with Caffe's list files and label map."""

import math
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, composed, files_in, flag, number, paired, side_by_side, subfolders
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.classes import ClassMap, class_list_in, find_label_map, read_class_list
from repro.data.readers.samples import as_boxes, image_sample, in_image_pixels, rotated_bounds
from repro.data.readers.splits import choose_splits, split_folders, split_lists, split_stems
from repro.errors import ReproError

CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Annotation(NamedTuple):
    image: Path
    size: tuple[int, int]
    boxes: np.ndarray
    names: list[str]
    difficult: list[bool]
    places: list[str]


def read(folder: Path, notices: Notices) -> Dataset | None:
    # The authors of XDUAV keep the lists and the label map one folder above VOC2007.
    years = [path for path in subfolders(folder) if path.name.upper().startswith("VOC") and _files(path)]
    root = years[0] if len(years) == 1 else folder
    if files := _files(root):
        lists = split_lists(folder, root, child(root, "ImageSets/Main", "ImageSets") or root)
        return _dataset(_annotations(*files, lists, folder, notices), folder, root, notices)
    if splits := {name: found for name, path in split_folders(folder).items() if (found := _files(path))}:
        chosen = choose_splits(splits, folder, notices)
        parts = [list(chain(*_annotations(*files, {}, folder, notices))) if files else [] for files in chosen]
        return _dataset(parts, folder, root, notices)
    return None


def read_subfolders(folder: Path, notices: Notices) -> Dataset | None:
    """Read images that lie beside their XML files in several subfolders, such as one for each flight."""
    places = subfolders(folder)
    if len(places) < 2 or not any(side_by_side(place, (".xml",), IMAGE_SUFFIXES) for place in places):
        return None
    return _dataset(
        _annotations(*_pairs(folder, folder), split_lists(folder), folder, notices), folder, folder, notices
    )


def _dataset(parts: list[list[Annotation]], folder: Path, root: Path, notices: Notices) -> Dataset:
    names = sorted({name for part in parts for annotation in part for name in annotation.names}, key=_natural)
    class_list = class_list_in(folder) or class_list_in(root)
    classes = find_label_map(folder, root) or ClassMap.of((class_list and read_class_list(class_list)) or names)
    train, test = ([as_sample(annotation, classes, notices) for annotation in part] for part in parts)
    return Dataset(folder.name, classes.names, train, test, protocol="voc", layout="Pascal VOC")


def _natural(name: str) -> tuple[int, str]:
    return len(name) if name.isdigit() else 1 << 20, name


def _files(root: Path) -> tuple[dict[str, Path], dict[str, Path]] | None:
    """Return the images and the XML files by stem, from their two folders or from side by side."""
    image_folder = child(root, "JPEGImages", "images", "data") or root
    for name in ("Annotations", "labels", "xml", "xmls"):
        if label_folder := child(root, name):
            images, labels = _pairs(image_folder, label_folder)
            if labels.keys() & images.keys():  # a stray XML file does not make a data set
                return images, labels
    if side_by_side(root, (".xml",), IMAGE_SUFFIXES):
        return _pairs(root, root)
    images, labels = _pairs(image_folder, root) if image_folder != root and files_in(root, (".xml",)) else ({}, {})
    return (images, labels) if labels.keys() & images.keys() else None


def _pairs(image_folder: Path, label_folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    labels = by_stem(files_in(label_folder, (".xml",), deep=True), label_folder)
    images = by_stem(files_in(image_folder, IMAGE_SUFFIXES, deep=True), image_folder) if labels else {}
    return images, paired(images, labels)


def _annotations(
    images: dict[str, Path], labels: dict[str, Path], lists: dict[str, Path], folder: Path, notices: Notices
) -> list[list[Annotation]]:
    parts = split_stems(lists, images, labels, folder, notices)
    return [
        notices.build_each(lambda stem: read_annotation(labels[stem], images[stem], notices), stems) for stems in parts
    ]


def read_annotation(path: Path, image: Path, notices: Notices) -> Annotation:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except ElementTree.ParseError as error:
        raise ReproError(f"{path}: not valid XML: {error}") from None
    except (OSError, ValueError, LookupError) as error:
        raise ReproError(f"{path}: cannot be read: {error}") from None
    for element in root.iter() if root.tag.startswith("{") else ():
        element.tag = element.tag.rpartition("}")[2]  # without its namespace
    if root.tag != "annotation":
        raise ReproError(f"{path}: not Pascal VOC: the outer element is <{root.tag}>, not <annotation>")
    boxes, names, difficult, places = [], [], [], []
    for index, item in enumerate(root.findall("object"), 1):
        where = f"{path}, object {index}"
        name, box = composed(item.findtext("name", "").strip()), _box(item, where)
        if not name or box is None:
            raise ReproError(f"{where}: needs a <name> and a <bndbox>")
        boxes.append(box)
        difficult.append(flag(item.findtext("difficult"), f"{where}, <difficult>"))
        names.append(name)
        places.append(where)
    width, height = (
        number(root.findtext(f"size/{tag}", "").strip() or 0, f"{path}, <{tag}>") for tag in ("width", "height")
    )
    size = image_size(image)
    pixels = in_image_pixels(image, size, (width, height), as_boxes(boxes), path, notices)
    return Annotation(image, size, pixels, names, difficult, places)


def _box(item: ElementTree.Element, where: str) -> list[float] | None:
    if (box := item.find("bndbox")) is not None:
        corners = _numbers(box, CORNERS, where)
        if (attributes := item.find("attributes")) is None:
            return corners
        rotation = attributes.findtext("attribute[name='rotation']/value")
        return rotated_bounds(corners, number(rotation or 0, f"{where}, rotation"))
    if (box := item.find("robndbox")) is not None:
        x, y, width, height, angle = _numbers(box, ("cx", "cy", "w", "h", "angle"), where)
        return rotated_bounds([x - width / 2, y - height / 2, x + width / 2, y + height / 2], math.degrees(angle))
    return None


def _numbers(box: ElementTree.Element, tags: tuple[str, ...], where: str) -> list[float]:
    return [number(box.findtext(tag, ""), f"{where}, <{tag}>") for tag in tags]


def as_sample(annotation: Annotation, classes: ClassMap, notices: Notices) -> Sample:
    image, size, boxes, names, difficult, places = annotation
    labels = [classes.label(name) for name in names]
    for name, label, where in zip(names, labels, places, strict=True):
        if not label:
            notices.add(f"boxes left out, of the unlisted class {name!r}", where)
    return image_sample(image, size, boxes, labels, places.__getitem__, notices, difficult=difficult)
