"""What the class numbers in YOLO label files stand for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from repro.data.dataset import Sample, class_key
from repro.data.files import files_in
from repro.data.notices import Notices
from repro.data.readers.classes import MAX_CLASSES, ClassMap, class_list_in, read_class_list
from repro.data.readers.voc import read_annotation
from repro.data.readers.yolo_settings import Settings
from repro.errors import ReproError

_VOTES = 20  # boxes that are looked up in the XML files for each class number


def class_numbering(
    folder: Path, settings: Settings | None, label_folders: Iterable[Path]
) -> tuple[list[str], dict[Path, Sequence[int]]]:
    """Return the class names, if any file gives them, and for each folder of labels the label of each number.

    LabelImg writes a classes.txt into every folder, in the order in which the classes first came up there.
    """
    nearest = {place: _nearest_list(place, folder) for place in label_folders}
    lists = {path: read_class_list(path) for path in (class_list_in(folder), *nearest.values()) if path}
    if settings and settings.names:
        for path in filter(None, dict.fromkeys(nearest.values())):
            _require_same_order(settings, path, lists[path])
        return settings.names, dict.fromkeys(nearest, range(1, len(settings.names) + 1))
    classes = ClassMap.of(name for names in lists.values() for name in names)
    if not classes.names:
        return [], dict.fromkeys(nearest, range(1, ((settings and settings.count) or MAX_CLASSES) + 1))
    labels = {path: list(map(classes.label, names)) for path, names in lists.items()}
    longest = max(labels.values(), key=len)
    unlisted = [place for place, path in nearest.items() if not path]
    if unlisted and any(each != longest[: len(each)] for each in labels.values()):
        raise ReproError(f"{unlisted[0]}: needs a classes.txt of its own, as those of the other folders disagree")
    return list(classes.names), {place: labels[path] if path else longest for place, path in nearest.items()}


def _nearest_list(place: Path, top: Path) -> Path | None:
    above = [parent for parent in place.parents if parent.is_relative_to(top)]
    return next(filter(None, map(class_list_in, [place, *above])), None)


def _require_same_order(settings: Settings, path: Path, names: list[str]) -> None:
    """The YAML file may rename the classes, but the same name under another number is a mix-up."""
    keys = list(map(class_key, settings.names))
    for number, (name, key) in enumerate(zip(names, keys, strict=False)):
        if class_key(name) != key and class_key(name) in keys:
            raise ReproError(
                f"{path}: class {number} is {name!r} here, but {settings.names[number]!r} in {settings.file}; "
                "remove the names from the one that is wrong"
            )


def names_from_xml(folder: Path, samples: Sequence[Sample], count: int) -> list[str]:
    """Name each class as the Pascal VOC files of the same images name its boxes, or else by its number.

    Labels that were converted from such files often lie beside them, without a list of names.
    """
    files = defaultdict(list)
    for path in files_in(folder, (".xml",), deep=True):
        files[path.stem.casefold()].append(path)
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for sample in samples if files else ():
        if sample.file and any(votes[label].total() < _VOTES for label in sample.labels.tolist()):
            for path in files[sample.file.stem.casefold()]:
                with suppress(ReproError):  # these files are only a hint
                    for label, name in _named_boxes(sample, sample.file, path):
                        votes[label][name] += 1
    names = []
    for label in range(1, count + 1):
        # Several names under one number were merged on purpose.
        name = "+".join(sorted(ClassMap.of(votes[label]).names))
        names.append(name if name and name not in names else str(label - 1))
    return names


def _named_boxes(sample: Sample, image: Path, path: Path) -> list[tuple[int, str]]:
    annotation = read_annotation(path, image, Notices())
    if not annotation.names:
        return []
    distances = np.abs(sample.boxes[:, None] - annotation.boxes.clip(0, sample.size * 2)).max(2)
    close = distances.min(1) <= 2  # converters round, and some count pixels from 1
    pairs = zip(sample.labels[close].tolist(), distances.argmin(1)[close].tolist(), strict=True)
    return [(label, annotation.names[index]) for label, index in pairs]
