"""YOLO: one text file for each image, with rows of class, centre and size as shares of the image."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import (
    by_stem,
    child,
    composed,
    files_in,
    number,
    numbered_lines,
    path_endings,
    side_by_side,
    subfolders,
)
from repro.data.images import IMAGE_SUFFIXES, image_size, without_image_suffix
from repro.data.notices import Notices
from repro.data.readers.classes import class_list_in
from repro.data.readers.samples import as_boxes, image_sample
from repro.data.readers.splits import TEST_NAMES, TRAIN_NAMES, choose_splits, listed_stems, split_folders, split_lists
from repro.data.readers.yolo_classes import class_numbering, names_from_xml
from repro.data.readers.yolo_settings import Settings, find_settings
from repro.errors import ReproError

NOT_LABELS = ("classes", "labels", "images", "readme", *TRAIN_NAMES, *TEST_NAMES)


class LabelFiles:
    """Finds an image's label file, in any case: in the folder labels that mirrors its folder images, or beside it."""

    def __init__(self) -> None:
        self.by_folder: dict[Path, dict[str, Path]] = {}  # for each folder of images, the text files by stem

    def of(self, image: Path) -> Path | None:
        if image.parent not in self.by_folder:
            folders = filter(None, [image.parent, _mirrored(image.parent)])
            texts = {composed(path.stem): path for folder in folders for path in files_in(folder, (".txt",))}
            self.by_folder[image.parent] = {stem.casefold(): path for stem, path in texts.items()} | texts
        texts, stem = self.by_folder[image.parent], composed(image.stem)
        return texts.get(stem) or texts.get(stem.casefold()) or texts.get(composed(image.name).casefold())

    def without_image(self, paired: set[Path]) -> list[Path]:
        folders = {path.parent for path in paired}
        texts = dict.fromkeys(path for found in self.by_folder.values() for path in found.values())
        unpaired = (path for path in texts if path.parent in folders and path not in paired)
        return [path for path in unpaired if path.stem.lower().partition(".")[0] not in NOT_LABELS]


def _mirrored(folder: Path) -> Path | None:
    for place in (folder, *folder.parents):
        if place.name.lower() in ("images", "jpegimages"):
            return child(place.parent, "/".join(["labels", *folder.relative_to(place).parts]))
    return None


def read(folder: Path, notices: Notices) -> Dataset | None:
    settings = find_settings(folder, notices)
    return read_with(settings, folder, notices) if settings or _may_be_yolo(folder) else None


def read_subfolders(folder: Path, notices: Notices) -> Dataset | None:
    """Read images that lie beside their text files in several subfolders, such as one for each flight."""
    places = subfolders(folder)
    beside = len(places) > 1 and any(side_by_side(place, (".txt",), IMAGE_SUFFIXES) for place in places)
    return read_with(None, folder, notices) if beside else None


def read_with(settings: Settings | None, folder: Path, notices: Notices) -> Dataset | None:
    label_files, inside = LabelFiles(), files_in(folder, IMAGE_SUFFIXES, deep=True)
    sources, missing = _sources(folder, settings)
    splits = {
        name: list(dict.fromkeys(image for source in paths for image in _images(source, inside, folder, notices)))
        for name, paths in sources.items()
    }
    listed = dict.fromkeys(image for images in splits.values() for image in images)
    labels = {image: path for image in listed | dict.fromkeys(inside) if (path := label_files.of(image))}
    unlisted = [image for image in labels if image not in listed]
    if not labels and (inside or not missing):
        return None
    for name, entry in missing:
        # A download may simply lack its test images. Labelled images in no split point to a wrong path instead.
        if settings and name != "test" and (name in TRAIN_NAMES or name in splits or unlisted):
            raise ReproError(f"{settings.file}: {name} names {entry!r}, which is not found")
        notices.add("splits left out, listed but absent", f"{name}: {entry}")
    for path in label_files.without_image(set(labels.values())):
        notices.add("label files left out, without an image", path)
    for image in unlisted:
        notices.add("images left out, in no split", image)

    declared = bool(settings or split_lists(folder))
    labelled = {name: _labelled(name, images, labels, declared, notices) for name, images in splits.items()}
    parts = choose_splits({name: images for name, images in labelled.items() if images}, folder, notices)
    places = dict.fromkeys(labels[image].parent for part in parts for image in part or () if image in labels)
    names, numbering = class_numbering(folder, settings, places)

    def sample(image: Path) -> Sample:
        path = labels.get(image)
        return read_sample(image, path, numbering[path.parent] if path else (), notices)

    train, test = (notices.build_each(sample, part) for part in parts)
    if not names:
        highest = max((int(each.labels.max(initial=0)) for each in train + test), default=0)
        names = names_from_xml(folder, train + test, (settings and settings.count) or highest)
    return Dataset(folder.name, names, train, test, protocol="plain", layout="YOLO")


def _may_be_yolo(folder: Path) -> bool:
    """This spares a search through all that lies below a folder of some other kind."""
    beside = files_in(folder, (".txt",)) and files_in(folder, IMAGE_SUFFIXES)
    return bool(beside or child(folder, "images", "labels") or class_list_in(folder) or split_folders(folder))


def _sources(folder: Path, settings: Settings | None) -> tuple[dict[str, list[Path]], list[tuple[str, str]]]:
    """Return each split's folders and lists, and the entries of the YAML file that lead nowhere."""
    sources: dict[str, list[Path]] = {}
    missing = []
    for name, entries in settings.entries.items() if settings else ():
        for entry in entries:
            if settings and (path := settings.locate(entry)):
                sources.setdefault(name, []).append(path)
            else:
                missing.append((name, entry))
    # A split that the YAML file does not mention goes by the name of its list or folder.
    images = child(folder, "images", "JPEGImages") or folder
    for side in (TRAIN_NAMES, TEST_NAMES):
        if not (settings and settings.entries.keys() & set(side)):
            found = split_lists(folder) or split_folders(folder) or split_folders(images) or {"train": images}
            sources |= {name: [path] for name, path in found.items() if name in side}
    return sources, missing


def _images(source: Path, inside: list[Path], folder: Path, notices: Notices) -> list[Path]:
    if source.is_dir():
        return list(by_stem(files_in(source, IMAGE_SUFFIXES, deep=True), source).values())
    known = by_stem(inside, folder)
    names = {stem.rpartition("/")[2] for stem in known}
    # A list may also name images that lie outside the folder.
    for _, line in numbered_lines(source):
        path = Path(os.path.normpath(source.parent / line))
        if path.stem not in names and line.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(path):
            known[path_endings(without_image_suffix(line))[0]] = path
    return [known[stem] for stem in listed_stems(source, known, notices)]


def _labelled(split: str, images: list[Path], labels: dict[Path, Path], declared: bool, notices: Notices) -> list[Path]:
    """Leave out the images that nobody has labelled, and keep those that show no objects.

    Neither kind has a label file. In a declared split it means no objects, by YOLO's convention. In a bare folder
    where most images lack one, the labelling has not got that far.
    """
    bare = [image for image in images if image not in labels]
    if len(bare) == len(images):  # a test split often comes without its labels
        notices.add(f"images left out, of the unlabelled split {split!r}", bare and bare[0].parent, len(bare))
        return []
    if not declared and 2 * len(bare) > len(images):
        notices.add("images left out as not labelled yet (an empty label file means no objects)", bare[0], len(bare))
        return [image for image in images if image in labels]
    return images


def read_sample(image: Path, path: Path | None, numbering: Sequence[int], notices: Notices) -> Sample:
    notices.add("images without a label file, taken to show no objects", image, path is None)
    boxes, labels, places = [], [], []
    for where, line in numbered_lines(path) if path else ():
        label, *values = (number(field.rstrip(","), where) for field in line.rstrip(", \t").split())
        if len(values) == 4:
            x, y, width, height = values
            boxes.append([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        elif len(values) >= 6 and len(values) % 2 == 0:  # an outline, or an oriented box
            boxes.append([min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])])
        else:
            raise ReproError(f"{where}: expected class, x, y, width and height; found {len(values) + 1} values")
        if max(values) > 1.5:
            raise ReproError(f"{where}: YOLO coordinates are shares of the image, 0 to 1; found {max(values):g}")
        if not label.is_integer() or not 0 <= label < len(numbering):
            raise ReproError(f"{where}: unknown class {label:g}; the classes are numbered 0 to {len(numbering) - 1}")
        labels.append(numbering[int(label)])
        places.append(where)
    size = image_size(image)
    pixels = as_boxes(np.reshape(boxes, (-1, 4)) * (size * 2))
    return image_sample(image, size, pixels, labels, places.__getitem__, notices)
