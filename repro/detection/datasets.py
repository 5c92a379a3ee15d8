"""A detector's findings in a data set's own terms."""

import numpy as np

from repro.data.dataset import Dataset, Detections
from repro.detection.detector import Detector, as_vehicles
from repro.errors import ReproError


def detect_test_split(detector: Detector, dataset: Dataset, one_class: bool, origin: object) -> list[Detections]:
    """Classes go by name, since two data sets may number them differently. `origin` names the detector."""
    if one_class:
        return list(map(as_vehicles, detector.detect_all(dataset.test)))
    if missing := [name for name in dataset.classes if name not in detector.classes]:
        raise ReproError(
            f"{origin}: knows {', '.join(detector.classes)}, but not {dataset.name}'s class {missing[0]!r}"
        )
    numbers = {name: label for label, name in enumerate(dataset.classes, 1)}
    labels = np.array([0, *(numbers.get(name, 0) for name in detector.classes)])
    renamed = [each._replace(labels=labels[each.labels]) for each in detector.detect_all(dataset.test)]
    return [Detections(*(part[each.labels > 0] for part in each)) for each in renamed]
