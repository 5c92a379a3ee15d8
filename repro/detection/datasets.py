"""Running a trained net on a data set's test split."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from repro.data.dataset import Dataset, Detections, Sample, class_key
from repro.data.identity import image_keys
from repro.data.load import as_one_class
from repro.detection.detector import as_vehicles
from repro.errors import ReproError
from repro.run_folder import RunFolder


class Detects(Protocol):
    """What scoring needs of a `Detector`, or of an exported one."""

    classes: tuple[str, ...]

    def detect_all(self, samples: Sequence[Sample]) -> list[Detections]: ...


def without_training_images(dataset: Dataset, run: RunFolder) -> Dataset:
    """The data set less the test images that the run trained on, as it may have if the split has changed since."""
    for name, fingerprint in run.unlisted_data():
        same_folder = dataset.held_out and name == dataset.name
        if same_folder and all(fingerprint != each.fingerprint() for each in (dataset, as_one_class(dataset))):
            raise ReproError(
                f"{run.path}: does not list its training images, and {dataset.name} has no split and has changed "
                "since; list its test images in a split (docs/datasets.md), or train again"
            )
    if not (trained := set(run.read_training_images())):
        return dataset
    unseen = [sample for sample, key in zip(dataset.test, image_keys(dataset.test), strict=True) if key not in trained]
    if not unseen:
        raise ReproError(f"{run.path}: was trained on every test image of {dataset.name}, so none is left to score")
    if seen := len(dataset.test) - len(unseen):
        print(f"{dataset.name}: test images left out, since {run.path} was trained on them: {seen:,}", file=sys.stderr)
    return replace(dataset, test=unseen)


def detect_test_split(detector: Detects, dataset: Dataset, one_class: bool, origin: object) -> list[Detections]:
    """The detections with the data set's labels. Classes are paired by name. `origin` names the detector in errors."""
    if one_class:
        return list(map(as_vehicles, detector.detect_all(dataset.test)))
    known = list(map(class_key, detector.classes))
    if missing := [name for name in dataset.classes if class_key(name) not in known]:
        raise ReproError(
            f"{origin}: knows {', '.join(detector.classes)}, but not {dataset.name}'s class {missing[0]!r}; "
            "--one-class scores all classes as one"
        )
    numbers = {class_key(name): label for label, name in enumerate(dataset.classes, 1)}
    labels = np.array([0, *(numbers.get(name, 0) for name in known)])
    renamed = [each._replace(labels=labels[each.labels]) for each in detector.detect_all(dataset.test)]
    return [Detections(*(part[each.labels > 0] for part in each)) for each in renamed]
