"""Detections as JSON: a list of rows with image_id, label, bbox [x, y, width, height] in pixels, and score."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from converters.files import replacing
from repro.data.dataset import Dataset, Detections
from repro.data.files import composed, read_json
from repro.data.images import without_image_suffix
from repro.data.readers.classes import ClassMap
from repro.data.readers.samples import corners
from repro.data.readers.table import by_frame
from repro.errors import ReproError
from repro.evaluation.protocols import PROTOCOLS

FIELDS = ("image_id", "label", "bbox", "score")


class RowWriter:
    """Writes the JSON list to a stream as it grows, one row on each line."""

    def __init__(self, stream: TextIO, classes: Sequence[str]) -> None:
        self.stream, self.separator = stream, ""
        self.names = ["", *map(json.dumps, classes)]
        stream.write("[")

    def add(self, place: Mapping[str, str | int], labels: np.ndarray, sized: list[Any], scores: list[float]) -> None:
        """Write one image's rows. `place` holds its image_id, and any further fields."""
        start = json.dumps(place)[:-1]
        # Python prints finite floats, and lists of them, as JSON does, and far faster than a call for each row.
        for label, bbox, score in zip(labels.tolist(), sized, scores, strict=True):
            self.stream.write(
                f'{self.separator}\n{start}, "label": {self.names[label]}, "bbox": {bbox}, "score": {score}}}'
            )
            self.separator = ","

    def close(self) -> None:
        self.stream.write("\n]\n")


def sized_boxes(boxes: np.ndarray, decimals: int) -> list[Any]:
    """Turn boxes of corners into rows of x, y, width and height."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64).round(decimals).tolist()


def write_detections(path: Path, ids: Sequence[str], detections: Sequence[Detections], classes: Sequence[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        writer = RowWriter(stream, classes)
        for image_id, (boxes, labels, scores) in zip(ids, detections, strict=True):
            # Nine digits keep a float32, and so the order of the scores.
            exact = [float(f"{score:.9g}") for score in scores.tolist()]
            writer.add({"image_id": image_id}, labels, sized_boxes(boxes, 4), exact)
        writer.close()


def read_detections(path: Path, dataset: Dataset) -> list[Detections]:
    """Return the detections of each test image, in order. An image without a row has none."""
    rows = read_json(path)
    if not isinstance(rows, list):
        raise ReproError(f"{path}: expected a list of rows with {', '.join(FIELDS)}")
    images = {sample.id: index for index, sample in enumerate(dataset.test)}
    classes = ClassMap.of(dataset.classes)
    if PROTOCOLS[dataset.protocol].one_class:
        classes.labels.setdefault("vehicle", 1)

    def column(field: str, convert: Callable[[list[Any]], np.ndarray]) -> np.ndarray:
        """Whole columns convert quickly, even with millions of rows; a fault is then traced to its row."""
        try:
            return convert([row[field] for row in rows])
        except (KeyError, TypeError, ValueError):
            for index, row in enumerate(rows, 1):
                if not isinstance(row, dict) or field not in row:
                    raise ReproError(f"{path}, row {index}: has no {field}; a row needs {', '.join(FIELDS)}") from None
                try:
                    convert([row[field]])
                except ValueError as error:
                    raise ReproError(f"{path}, row {index}: {error}") from None
            raise

    owners = column("image_id", partial(_looked_up, partial(_image, images)))
    labels = column("label", partial(_looked_up, partial(_label, classes)))
    boxes, scores = column("bbox", _boxes), column("score", partial(_numbers, (), "expected a number as the score"))
    return [Detections(*each) for each in by_frame(owners, range(len(images)), boxes, labels, scores)]


def _looked_up(find: Callable[[Any], int], values: list[Any]) -> np.ndarray:
    keys = list(map(repr, values))  # keeps 1 apart from "1" and true
    found = {key: find(value) for key, value in dict(zip(keys, values, strict=True)).items()}
    return np.array([found[key] for key in keys], np.int64)


def _image(images: dict[str, int], value: Any) -> int:
    name = composed(str(value).strip())
    name = name if name in images else without_image_suffix(name)
    if name not in images:
        raise ValueError(f"{name!r} is not a test image; their ids are like {next(iter(images))!r}")
    return images[name]


def _label(classes: ClassMap, value: Any) -> int:
    """Return the label that a class name, or a number from 1, stands for. Text is tried as a name first."""
    if isinstance(value, str):
        value = classes.label(value.strip()) or (int(value) if value.strip().isdecimal() else value)
    if isinstance(value, bool) or value not in range(1, len(classes.names) + 1):
        raise ValueError(
            f"unknown label {value!r}; use one of {', '.join(classes.names)}, or 1 to {len(classes.names)}"
        )
    return int(value)


def _boxes(values: list[Any]) -> np.ndarray:
    message = "bbox must be [x, y, width, height], with no negative size"
    sized = _numbers((4,), message, values)
    if (sized[:, 2:] < 0).any():
        raise ValueError(message)
    return corners(sized)


def _numbers(shape: tuple[int, ...], message: str, values: list[Any]) -> np.ndarray:
    """Convert values of this shape to float32, or raise `message` if one has another shape or is not finite."""
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        array = np.array(values or np.zeros((0, *shape)), np.float32)
        if array.shape[1:] == shape and np.isfinite(array).all():
            return array
    raise ValueError(message)
