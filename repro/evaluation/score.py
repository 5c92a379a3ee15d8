"""A detector's figures on a data set's test split, by that data set's protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repro.data.dataset import Dataset, Detections, Sample
from repro.errors import ReproError
from repro.evaluation.counting import count_errors
from repro.evaluation.intervals import resample_weights
from repro.evaluation.matching import Matches, match
from repro.evaluation.protocols import PROTOCOLS
from repro.evaluation.ranking import ALL_POINT, ELEVEN_POINT, Ranking


def score(
    dataset: Dataset, detections: Sequence[Detections], count_threshold: float = 0.5, resamples: int = 0
) -> dict[str, Any]:
    """Score `detections`, one for each test image in order. docs/scoring.md describes the result.

    A class without test boxes has no AP: it gets no "ap/..." entry and is in no mean.
    """
    protocol, samples = PROTOCOLS[dataset.protocol], dataset.test
    classes = ["vehicle"] if protocol.one_class else list(dataset.classes)
    matches = match(samples, detections, protocol)
    if len(unknown := matches.labels[(matches.labels < 1) | (matches.labels > len(classes))]):
        raise ReproError(f"{dataset.name}: has labels 1 to {len(classes)}, but a detection has label {unknown[0]}")
    boxes = _boxes_to_find(samples, len(classes))
    if not boxes.any():
        raise ReproError(f"{dataset.name}: the test split has no boxes to find")
    loose, strict = (_rankings(matches, threshold, classes, boxes) for threshold in (0.5, 0.7))

    # Row 0 weighs each image once and gives the metric itself; the other rows are the resamples.
    weights = np.vstack([np.ones(len(samples)), resample_weights(len(samples), resamples)])
    by_class = {name: ranking.precisions(weights, (ELEVEN_POINT, ALL_POINT)) for name, ranking in loose.items()}
    errors = count_errors(samples, matches, count_threshold)
    series = {
        "map11": _class_mean([values[0] for values in by_class.values()]),
        "map": _class_mean([values[1] for values in by_class.values()]),
        "map70": _mean_precision(list(strict.values()), weights),
        "mae": weights @ np.abs(errors) / len(samples),
        "rmse": np.sqrt(weights @ errors**2 / len(samples)),
    }
    for subset, chosen in _subsets(samples).items():
        for metric, rankings in (("map", loose), ("map70", strict)) if boxes[chosen].any() else ():
            series[f"{metric}/{subset}"] = _mean_precision([each.within(chosen) for each in rankings.values()], weights)

    metrics = {name: values[0] for name, values in series.items()}
    for name, values in by_class.items():
        metrics[f"ap11/{name}"], metrics[f"ap/{name}"] = values[:, 0]
    return {
        "protocol": dataset.protocol,
        "headline": protocol.headline,
        "metrics": {name: round(float(value), 3) for name, value in metrics.items()},
        "resampled": {name: values[1:].round(3).tolist() for name, values in series.items()},
        "curves": {name: ranking.curve() for name, ranking in loose.items()},
        "boxes": dict(zip(classes, boxes.sum(0).tolist(), strict=True)),
        "images": len(samples),
    }


def _boxes_to_find(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """As (images, classes). With one class, every box is of it."""
    labels = (np.minimum(sample.labels[~sample.difficult], classes) for sample in samples)
    return np.array([np.bincount(each, minlength=classes + 1)[1:] for each in labels])


def _rankings(matches: Matches, threshold: float, classes: Sequence[str], boxes: np.ndarray) -> dict[str, Ranking]:
    true, false = matches.judged(threshold)
    rankings = {}
    for index in np.flatnonzero(boxes.any(0)).tolist():
        chosen = (matches.labels == index + 1) & (true | false)
        rankings[classes[index]] = Ranking.of(matches.images[chosen], true[chosen], boxes[:, index])
    return rankings


def _subsets(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """A mask of the images for each "attribute=value"."""
    masks: dict[str, np.ndarray] = {}
    for index, sample in enumerate(samples):
        for attribute, value in sample.attribute_values():
            if (name := f"{attribute}={value}") not in masks:
                masks[name] = np.zeros(len(samples), bool)
            masks[name][index] = True
    return dict(sorted(masks.items()))


def _mean_precision(rankings: Sequence[Ranking], weights: np.ndarray) -> np.ndarray:
    return _class_mean([ranking.precisions(weights, (ALL_POINT,))[0] for ranking in rankings])


def _class_mean(by_class: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over the classes that have boxes. A resample that drew no box at all takes the metric itself."""
    present = np.isfinite(by_class).sum(0)
    means = np.nansum(by_class, 0) / np.maximum(present, 1)
    return np.where(present, means, means[0])
