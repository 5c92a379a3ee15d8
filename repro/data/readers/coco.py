"""COCO: one JSON file for each split, with its images, categories and annotations."""

import os
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from repro.data.dataset import Dataset, Sample, class_key
from repro.data.files import child, composed, files_in, flag, number, path_endings, read_json
from repro.data.images import IMAGE_SUFFIXES, image_size
from repro.data.notices import Notices
from repro.data.readers.classes import ClassMap
from repro.data.readers.samples import corners, image_sample, in_image_pixels, rotated_bounds
from repro.data.readers.splits import choose_splits, split_folders, split_named
from repro.errors import ReproError

OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
Rows = list[tuple[str, dict[str, Any]]]  # pairs of a place in the file, for messages, and the entry there


def read(folder: Path, notices: Notices) -> Dataset | None:
    splits: dict[str, tuple[Path, dict[str, Any]]] = {}
    for path, content in _documents(folder):
        within = path.parent.name if path.parent != folder else ""
        name = split_named(path.stem) or split_named(within) or "train"
        if splits.setdefault(name, (path, content))[1] != content:  # a mere copy of the file does no harm
            raise ReproError(f"{path}: {splits[name][0].name} is for {name!r} too; name each file after its split")
    if not splits:
        return None
    chosen = choose_splits(splits, folder, notices)
    # Each file numbers its categories as it likes, so the splits are joined by name.
    classes = _classes([split for split in chosen if split])
    train, test = (_samples(*split, folder, classes, notices) if split else [] for split in chosen)
    return Dataset(folder.name, classes.names, train, test, "plain", layout="COCO")


def _documents(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for place in filter(None, [folder, child(folder, "annotations"), *split_folders(folder).values()]):
        for path in files_in(place, (".json",)):
            content = None if path.name.startswith(OTHER_TASKS) else read_json(path)
            if isinstance(content, dict) and "images" in content and content.get("annotations"):
                yield path, content


def _rows(path: Path, content: dict[str, Any], section: str, *fields: str) -> Rows:
    if not isinstance(content.get(section), list):
        raise ReproError(f"{path}: needs a list called {section}")
    rows = [(f"{path}, {section}[{index}]", row) for index, row in enumerate(content[section])]
    for where, row in rows:
        if missing := [field for field in fields if not isinstance(row, dict) or row.get(field) is None]:
            raise ReproError(f"{where}: has no {missing[0]}")
    return rows


def _key(identifier: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(identifier).strip().removesuffix(".0")


def _by_id(rows: Rows) -> dict[str, tuple[str, dict[str, Any]]]:
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    for where, row in rows:
        if found.setdefault(_key(row["id"]), (where, row))[0] != where:
            raise ReproError(f"{where}: the id {row['id']!r} is used twice")
    return found


def _categories(path: Path, content: dict[str, Any]) -> dict[str, str]:
    rows = _by_id(_rows(path, content, "categories", "id", "name"))
    return {key: str(rows[key][1]["name"]).strip() for key in sorted(rows, key=lambda key: (len(key), key))}


def _classes(splits: list[tuple[Path, dict[str, Any]]]) -> ClassMap:
    """Leave out a category that has no box and is only the parent of others, as Roboflow adds, or the background."""
    names, used, parents = list[str](), set[str](), {"background", "_background_", "__background__"}
    for path, content in splits:
        categories = _categories(path, content)
        names += categories.values()
        annotations = content["annotations"] if isinstance(content["annotations"], list) else []
        numbers = {_key(row.get("category_id")) for row in annotations if isinstance(row, dict)}
        used |= {class_key(name) for key, name in categories.items() if key in numbers}
        pairs = (
            (class_key(str(row["name"])), class_key(str(row.get("supercategory")))) for row in content["categories"]
        )
        parents |= {parent for name, parent in pairs if parent != name}
    return ClassMap.of(name for name in names if class_key(name) in used or class_key(name) not in parents)


def _samples(path: Path, content: dict[str, Any], folder: Path, classes: ClassMap, notices: Notices) -> list[Sample]:
    labels = {key: classes.label(name) for key, name in _categories(path, content).items()}
    images = _by_id(_rows(path, content, "images", "id", "file_name"))
    annotations: dict[str, Rows] = {key: [] for key in images}
    for where, row in _rows(path, content, "annotations", "image_id", "category_id", "bbox"):
        for field, known in (("image_id", images), ("category_id", labels)):
            if _key(row[field]) not in known:
                raise ReproError(f"{where}: unknown {field} {row[field]!r}")
        if not isinstance(row["bbox"], list) or len(row["bbox"]) != 4:
            raise ReproError(f"{where}: bbox must be [x, y, width, height]")
        annotations[_key(row["image_id"])].append((where, row))
    # instances_train2017.json goes with train2017/ or images/train2017/.
    endings = dict.fromkeys([path.stem, path.stem.rpartition("_")[2], split_named(path.stem)])
    names = [name for end in endings if end for name in (f"{end}/images", f"{end}/data", end, f"images/{end}")]
    places = [child(folder, name) for name in names] + [child(path.parent, "images", "data"), path.parent]
    folders = list(dict.fromkeys(filter(None, [*places, child(folder, "images"), folder])))
    by_name = {composed(file.name).lower(): file for home in folders[::-1] for file in files_in(home, IMAGE_SUFFIXES)}

    @cache
    def anywhere() -> dict[str, Path]:
        files = [(composed(file.name).lower(), file) for file in files_in(folder, IMAGE_SUFFIXES, deep=True)]
        uses = Counter(name for name, _ in files)
        return {name: file for name, file in files if uses[name] == 1}

    def sample(key: str) -> Sample:
        where, entry = images[key]
        file_name = composed(str(entry["file_name"]).strip())
        image = _image(file_name, folders, by_name) or _image(
            unquote(file_name), folders, ChainMap(by_name, anywhere())
        )
        if image is None:
            raise ReproError(f"{where}: the image {file_name!r} is not in {folders[0]}")
        return _sample(image, where, entry, annotations[key], labels, notices)

    return notices.build_each(sample, images)


def _image(file_name: str, folders: list[Path], by_name: Mapping[str, Path]) -> Path | None:
    nested = (folder / ending for ending in path_endings(file_name)[:-1] for folder in folders)
    return next(filter(os.path.isfile, nested), None) or by_name.get(PureWindowsPath(file_name).name.lower())


def _sample(
    image: Path, where: str, entry: dict[str, Any], rows: Rows, labels: dict[str, int], notices: Notices
) -> Sample:
    stated = number(entry.get("width") or 0, where), number(entry.get("height") or 0, where)
    boxes = corners([[number(value, place) for value in row["bbox"]] for place, row in rows])
    for index, (place, row) in enumerate(rows):
        if isinstance(row.get("attributes"), dict) and (rotation := row["attributes"].get("rotation")):
            boxes[index] = rotated_bounds(boxes[index].tolist(), number(rotation, place))
    size = image_size(image)
    boxes = in_image_pixels(image, size, stated, boxes, where, notices)
    crowd = np.array([flag(row.get("iscrowd"), place) for place, row in rows], bool)
    classes = np.array([labels[_key(row["category_id"])] for _, row in rows], np.int64)
    return image_sample(
        image, size, boxes, classes * ~crowd, lambda index: rows[index][0], notices, ignore=boxes[crowd]
    )
