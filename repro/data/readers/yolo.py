"""YOLO: one text file an image, with rows of class, centre and size as shares of the image."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from repro.data.dataset import Dataset, Sample
from repro.data.files import by_stem, child, files_in, number, numbered_lines, path_endings, read_text
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.classes import MAX_CLASSES, find_class_list
from repro.data.readers.samples import as_boxes, image_sample
from repro.data.readers.splits import (
    TEST_NAMES,
    TRAIN_NAMES,
    choose_splits,
    listed_stems,
    note_orphans,
    split_folders,
    split_lists,
)
from repro.errors import ReproError

NOT_LABELS = ("classes", *TRAIN_NAMES, *TEST_NAMES)


def read(folder: Path, notices: Notices) -> Dataset | None:
    settings_file, settings = _settings(folder)
    images = by_stem(files_in(folder, IMAGE_SUFFIXES, deep=True), folder) if _may_be_yolo(folder, settings) else {}
    texts = by_stem(files_in(folder, (".txt",), deep=True), folder) if images else {}
    labels = {stem: path for stem in images if (path := texts.get(_label_stem(stem)) or texts.get(stem))}
    if not labels:
        return None
    if "kpt_shape" in settings:
        raise ReproError(f"{settings_file}: keypoint labels cannot be told from outlines; export boxes")
    paired = set(labels.values())
    label_folders = {path.parent for path in paired}
    unpaired = {stem: path for stem, path in texts.items() if path.parent in label_folders and path not in paired}
    note_orphans({stem: path for stem, path in unpaired.items() if path.stem.lower() not in NOT_LABELS}, {}, notices)

    splits = _declared_splits(folder, settings_file, settings, images, notices)
    for side in (TRAIN_NAMES, TEST_NAMES):
        if splits.keys().isdisjoint(side):
            splits |= {name: _stems_of(path, images, notices) for name, path in _found(folder).items() if name in side}
    # A test split often comes without its labels.
    labelled = {name: stems for name, stems in splits.items() if any(stem in labels for stem in stems)}
    for name in splits.keys() - labelled.keys():
        notices.add(f"images left out, of the unlabelled split {name!r}", folder, len(splits[name]))
    listed = {stem for stems in splits.values() for stem in stems}
    for stem in (stem for stem in labels if stem not in listed):
        notices.add("images left out, in no split", images[stem])
    names = _names(settings_file, settings) or find_class_list(folder, *sorted(label_folders))
    most = len(names) if names else MAX_CLASSES
    train, test = (
        notices.build_each(lambda stem: _sample(images[stem], labels.get(stem), most, notices), stems)
        for stems in choose_splits(labelled, folder, notices)
    )
    names = names or [str(index) for index in range(max((s.labels.max(initial=0) for s in train + test), default=0))]
    return Dataset(folder.name, names, train, test, protocol="plain", layout="YOLO")


def _may_be_yolo(folder: Path, settings: dict[str, Any]) -> bool:
    """Spares a search through all that lies below a folder of some other kind."""
    beside = files_in(folder, (".txt",)) and files_in(folder, IMAGE_SUFFIXES)
    return bool(settings or beside or child(folder, "images", "obj.names") or split_folders(folder))


def _label_stem(image_stem: str) -> str:
    """The last folder called images becomes labels."""
    parts = image_stem.split("/")
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() == "images":
            parts[index] = {"Images": "Labels", "IMAGES": "LABELS"}.get(parts[index], "labels")
            break
    return "/".join(parts)


def _settings(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The YAML file that names the classes, and its content."""
    for path in sorted(files_in(folder, (".yaml", ".yml")), key=lambda path: path.stem.lower() != "data"):
        try:
            # BaseLoader keeps every name a string: a class may be called "no" or "01".
            settings = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ReproError(f"{path}: not valid YAML: {error}") from None
        if isinstance(settings, dict) and "names" in settings:
            return path, settings
    return folder, {}


def _names(path: Path, settings: dict[str, Any]) -> list[str]:
    names = settings.get("names", [])
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ReproError(f"{path}: names must be a list such as [car, bus], or be numbered 0, 1, ... without a gap")
    return [name.strip() for name in names]


def _declared_splits(
    folder: Path, path: Path, settings: dict[str, Any], images: dict[str, Path], notices: Notices
) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for name in (name for name in ("train", "val", "test") if settings.get(name, "") not in ("", "null", "~")):
        for entry in settings[name] if isinstance(settings[name], list) else [settings[name]]:
            endings = path_endings(str(entry))
            found = child(folder, *endings) if endings else folder
            if found is None and name == "test":
                notices.add("splits left out, whose folder is missing", f"'test' in {path}")
            elif found is None:
                raise ReproError(f"{path}: {name} names {entry!r}, which is not inside {folder}")
            else:
                splits.setdefault(name, []).extend(_stems_of(found, images, notices))
    return splits


def _found(folder: Path) -> dict[str, Path]:
    """The lists or folders of the splits, for where no YAML file names them."""
    images = child(folder, "images") or folder
    return split_lists(folder) or split_folders(folder) or split_folders(images) or {"train": images}


def _stems_of(source: Path, images: dict[str, Path], notices: Notices) -> list[str]:
    if source.is_dir():
        return [stem for stem, image in images.items() if image.parts[: len(source.parts)] == source.parts]
    return listed_stems(source, images, notices)


def _sample(image: Path, path: Path | None, classes: int, notices: Notices) -> Sample:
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
        if not label.is_integer() or not 0 <= label < classes:
            raise ReproError(f"{where}: unknown class {label:g}; the classes are numbered 0 to {classes - 1}")
        labels.append(int(label) + 1)
        places.append(where)
    size = image_size(image)
    pixels = as_boxes(np.reshape(boxes, (-1, 4)) * (size * 2))
    return image_sample(image, size, pixels, labels, places.__getitem__, notices)
