"""Detections as JSON: a list of rows with image_id, label, bbox [x, y, width, height] in pixels, and score."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from converters.formats.files import replacing
from repro.data.dataset import Dataset, Detections
from repro.data.files import number, read_json
from repro.data.images import IMAGE_SUFFIXES
from repro.data.readers.classes import ClassMap
from repro.data.readers.samples import corners
from repro.errors import ReproError
from repro.evaluation.protocols import PROTOCOLS

FIELDS = ("image_id", "label", "bbox", "score")


def write_detections(path: Path, ids: Sequence[str], detections: Sequence[Detections], classes: Sequence[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        separator = ""
        stream.write("[")
        for image_id, (boxes, labels, scores) in zip(ids, detections, strict=True):
            sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64).round(4)
            for bbox, label, score in zip(sized.tolist(), labels.tolist(), scores.tolist(), strict=True):
                # Nine digits keep a float32, and so the order of the scores.
                row = dict(zip(FIELDS, (image_id, classes[label - 1], bbox, float(f"{score:.9g}")), strict=True))
                stream.write(f"{separator}\n{json.dumps(row, ensure_ascii=False)}")
                separator = ","
        stream.write("\n]\n")


def read_detections(path: Path, dataset: Dataset) -> list[Detections]:
    """One Detections for each test image, in order. An image without a row has none."""
    rows = read_json(path)
    if not isinstance(rows, list):
        raise ReproError(f"{path}: expected a list of rows with {', '.join(FIELDS)}")
    found: dict[str, list[list[float]]] = {sample.id: [] for sample in dataset.test}
    classes = ClassMap.of(dataset.classes)
    if PROTOCOLS[dataset.protocol].one_class:
        classes.labels.setdefault("vehicle", 1)
    for index, row in enumerate(rows, 1):
        where = f"{path}, row {index}"
        if missing := [field for field in FIELDS if not isinstance(row, dict) or field not in row]:
            raise ReproError(f"{where}: has no {missing[0]}; a row needs {', '.join(FIELDS)}")
        bbox = [number(value, where) for value in row["bbox"]] if isinstance(row["bbox"], list) else []
        if len(bbox) != 4 or min(bbox[2:]) < 0:
            raise ReproError(f"{where}: bbox must be [x, y, width, height], with no negative size")
        image_id = str(row["image_id"]).strip()
        if image_id not in found and image_id.lower().endswith(IMAGE_SUFFIXES):
            image_id = PurePosixPath(image_id).with_suffix("").as_posix()
        if image_id not in found:
            raise ReproError(
                f"{where}: {image_id!r} is not a test image of {dataset.name}, as {next(iter(found))!r} is"
            )
        found[image_id].append([*bbox, _label(row["label"], classes, where), number(row["score"], where)])
    tables = (np.array(each, np.float32).reshape(-1, 6) for each in found.values())
    return [Detections(corners(table[:, :4]), table[:, 4].astype(np.int64), table[:, 5]) for table in tables]


def _label(value: Any, classes: ClassMap, where: str) -> int:
    """Text is a class's name first; a number counts from 1."""
    if isinstance(value, str):
        value = classes.label(value.strip()) or (int(value) if value.strip().isdecimal() else value)
    if isinstance(value, bool) or value not in range(1, len(classes.names) + 1):
        known = ", ".join(classes.names)
        raise ReproError(f"{where}: unknown label {value!r}; use one of {known}, or 1 to {len(classes.names)}")
    return int(value)
