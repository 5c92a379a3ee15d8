"""Pascal VOC: one XML file an image. XDUAV is laid out so, with Caffe's list files and label map."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, files_in, flag, number, subfolders
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.classes import ClassMap, find_class_list, find_label_map
from repro.data.readers.samples import as_boxes, image_sample, in_image_pixels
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
        parts = _annotations(*files, lists, folder, notices)
    elif splits := {name: found for name, path in split_folders(folder).items() if (found := _files(path))}:
        chosen = choose_splits(splits, folder, notices)
        parts = [_annotations(*files, {}, folder, notices)[0] if files else [] for files in chosen]
    else:
        return None
    names = sorted({name for part in parts for annotation in part for name in annotation.names}, key=_natural)
    classes = find_label_map(folder, root) or ClassMap.of(find_class_list(folder, root) or names)
    train, test = ([_sample(annotation, classes, notices) for annotation in part] for part in parts)
    return Dataset(folder.name, classes.names, train, test, protocol="voc", layout="Pascal VOC")


def _natural(name: str) -> tuple[int, str]:
    return len(name) if name.isdigit() else 1 << 20, name


def _files(root: Path) -> tuple[dict[str, Path], dict[str, Path]] | None:
    """The images and the XML files by stem: in their two folders, or side by side."""
    label_folder, image_folder = child(root, "Annotations", "labels"), child(root, "JPEGImages", "images")
    labels = by_stem(files_in(label_folder or root, (".xml",), deep=bool(label_folder)), label_folder or root)
    if not labels:
        return None
    images = by_stem(files_in(image_folder or root, IMAGE_SUFFIXES, deep=bool(image_folder)), image_folder or root)
    # A stray XML file does not make a data set.
    return (images, labels) if label_folder or labels.keys() & images.keys() else None


def _annotations(
    images: dict[str, Path], labels: dict[str, Path], lists: dict[str, Path], folder: Path, notices: Notices
) -> list[list[Annotation]]:
    parts = split_stems(lists, images, labels, folder, notices)
    return [notices.build_each(lambda stem: _parse(labels[stem], images[stem], notices), stems) for stems in parts]


def _parse(path: Path, image: Path, notices: Notices) -> Annotation:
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
        name, box = item.findtext("name", "").strip(), item.find("bndbox")
        if not name or box is None:
            raise ReproError(f"{where}: needs a <name> and a <bndbox>")
        boxes.append([number(box.findtext(tag, ""), f"{where}, <{tag}>") for tag in CORNERS])
        difficult.append(flag(item.findtext("difficult"), f"{where}, <difficult>"))
        names.append(name)
        places.append(where)
    width, height = (
        number(root.findtext(f"size/{tag}", "").strip() or 0, f"{path}, <{tag}>") for tag in ("width", "height")
    )
    size = image_size(image)
    pixels = in_image_pixels(image, size, (width, height), as_boxes(boxes), path, notices)
    return Annotation(image, size, pixels, names, difficult, places)


def _sample(annotation: Annotation, classes: ClassMap, notices: Notices) -> Sample:
    image, size, boxes, names, difficult, places = annotation
    labels = [classes.label(name) for name in names]
    for name, label, where in zip(names, labels, places, strict=True):
        if not label:
            notices.add(f"boxes left out, of the unlisted class {name!r}", where)
    return image_sample(image, size, boxes, labels, places.__getitem__, notices, difficult=difficult)
