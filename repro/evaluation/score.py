"""A detector's figures on a data set's test split, by that data set's protocol."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Detections
from repro.data.sequences import sequence_numbers
from repro.errors import ReproError
from repro.evaluation.counting import count_errors
from repro.evaluation.intervals import resample_weights, widened
from repro.evaluation.matching import Matches, Verdicts, match
from repro.evaluation.overlap import areas
from repro.evaluation.protocols import PROTOCOLS
from repro.evaluation.ranking import ALL_POINT, ELEVEN_POINT, Ranking
from repro.evaluation.subsets import SIZE_ATTRIBUTE, SIZES, attribute_masks, frequent_classes, size_numbers


class Series(NamedTuple):
    """One figure, on the test split itself and on each resample of it."""

    values: np.ndarray  # the figure comes first
    sizes: np.ndarray  # (classes, images): the boxes that it rests on, or one row of ones for a figure of whole images


def score(
    dataset: Dataset,
    detections: Sequence[Detections],
    count_threshold: float | Sequence[float] = 0.5,
    resamples: int = 0,
    all_boxes: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Score `detections`, one for each test image in order. docs/scoring.md describes the result.

    `count_threshold` may hold one value for each image, for detections that come from several folds' runs.
    A class without test boxes has no AP: it gets no "ap/..." entry and is in no mean.
    `all_boxes` counts each class over all folds, if this is one, so that every fold leaves out the same rare classes.
    """
    split = _Split(dataset, match(dataset.test, detections, PROTOCOLS[dataset.protocol]), resamples)
    judged = split.matches.judged(0.5)
    loose, strict = split.rankings(judged), split.rankings(split.matches.judged(0.7))
    eleven_point, all_point = split.precisions(loose, ELEVEN_POINT, ALL_POINT)
    by_class = {"map11": eleven_point, "map": all_point, "map70": split.precisions(strict, ALL_POINT)[0]}
    boxes = {name: int(loose[name].boxes.sum()) if name in loose else 0 for name in split.classes}
    frequent = [name for name in frequent_classes(all_boxes or boxes) if name in loose] or frequent_classes(boxes)

    series = {metric: _class_mean(each, loose) for metric, each in by_class.items()}
    series |= {f"{metric}_frequent": _class_mean(each, frequent) for metric, each in by_class.items()}
    if dataset.protocol == "visdrone":
        series |= _toolkit_figures(split)
    errors, each_image = count_errors(dataset.test, split.matches, count_threshold), np.ones((1, len(dataset.test)))
    drawn = split.weights.sum(1)
    series["mae"] = Series(split.weights @ np.abs(errors) / drawn, each_image)
    series["rmse"] = Series(np.sqrt(split.weights @ errors**2 / drawn), each_image)

    subsets = {}
    for attribute, masks in attribute_masks(dataset.test).items():
        parts = {value: (_within(loose, mask), _within(strict, mask)) for value, mask in masks.items()}
        # Values are compared on the classes that all of them have: a hard class would mark down the one that has it.
        shared = [name for name in loose if all(name in part for part, _ in parts.values() if part)]
        shared = [name for name in shared if name in frequent] or shared
        for value, (part, strict_part) in parts.items():
            (found,), subset = split.precisions(part, ALL_POINT), f"{attribute}={value}"
            subsets[subset] = split.described(found, masks[value], shared if part else [])
            if part and shared:
                series[f"map/{subset}"] = _class_mean(found, shared)
                series[f"map70/{subset}"] = _class_mean(split.precisions(strict_part, ALL_POINT)[0], shared)
    for number, size in enumerate(SIZES):
        (found,), subset = split.precisions(split.rankings(judged, number), ALL_POINT), f"{SIZE_ATTRIBUTE}={size}"
        if averaged := frequent_classes({name: found[name].sizes.sum() for name in frequent if name in found}):
            series[f"map/{subset}"] = _class_mean(found, averaged)
            subsets[subset] = split.described(found, series[f"map/{subset}"].sizes.sum(0) > 0, averaged)

    metrics = {name: each.values[0] for name, each in series.items()}
    for name in loose:
        metrics[f"ap11/{name}"], metrics[f"ap/{name}"] = eleven_point[name].values[0], all_point[name].values[0]
    spreads = {name: split.resampled(each) for name, each in series.items()}
    headline, rare = PROTOCOLS[dataset.protocol].headline, [name for name in loose if name not in frequent]
    return {
        "protocol": dataset.protocol,
        "headline": f"{headline}_frequent" if rare and headline in by_class else headline,
        "metrics": {name: round(float(value), 3) for name, value in metrics.items()},
        "resampled": {name: values.round(3).tolist() for name, (values, _) in spreads.items()},
        "freedom": {name: freedom for name, (_, freedom) in spreads.items() if freedom},
        "curves": {name: ranking.curve() for name, ranking in loose.items()},
        "boxes": boxes,
        "rare_classes": rare,
        "images": len(dataset.test),
        "sequences": split.draws.shape[1],
        "subsets": subsets,
    }


class _Split:
    """The test split's boxes, its matched detections and its resamples, from which each figure is taken."""

    def __init__(self, dataset: Dataset, matches: Matches, resamples: int) -> None:
        samples, self.matches = dataset.test, matches
        self.classes = ["vehicle"] if PROTOCOLS[dataset.protocol].one_class else list(dataset.classes)
        count = len(self.classes)
        if len(unknown := matches.labels[(matches.labels < 1) | (matches.labels > count)]):
            raise ReproError(f"{dataset.name}: has labels 1 to {count}, but a detection has label {unknown[0]}")
        self.box_images = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
        self.box_labels = np.concatenate([sample.labels for sample in samples]).clip(max=count)
        self.box_sizes = size_numbers(areas(np.concatenate([sample.boxes for sample in samples])))
        self.difficult = np.concatenate([sample.difficult for sample in samples])
        if self.difficult.all():
            raise ReproError(f"{dataset.name}: the test split has no boxes to find")
        self.sequences = sequence_numbers(samples)
        self.draws = resample_weights(int(self.sequences.max()) + 1, resamples)
        # Row 0 weighs each image once and gives the figure itself; the other rows are the resamples.
        self.weights = np.vstack([np.ones(len(samples)), self.draws[:, self.sequences]])

    def rankings(self, judged: Verdicts, size: int | None = None, with_difficult: bool = False) -> dict[str, Ranking]:
        """Rank the detections of each class that has boxes to find.

        With `size`, an index in SIZES, boxes of other sizes drop out with their detections, as do false detections
        of other sizes.
        """
        wanted, counted = ~self.difficult | with_difficult, judged.true | judged.false
        if size is not None:
            wanted &= self.box_sizes == size
            counted = judged.false & (size_numbers(self.matches.areas) == size)
            counted[judged.true] = wanted[judged.boxes[judged.true]]
        rankings = {}
        for label in np.unique(self.box_labels[wanted]).tolist():
            boxes = np.bincount(self.box_images[wanted & (self.box_labels == label)], minlength=len(self.sequences))
            chosen = counted & (self.matches.labels == label)
            rankings[self.classes[label - 1]] = Ranking.of(self.matches.images[chosen], judged.true[chosen], boxes)
        return rankings

    def precisions(self, rankings: Mapping[str, Ranking], *versions: str) -> list[dict[str, Series]]:
        """Return each class's AP, in each version. A resample that drew no box of a class takes the AP itself."""
        found: list[dict[str, Series]] = [{} for _ in versions]
        for name, ranking in rankings.items():
            for by_class, values in zip(found, ranking.precisions(self.weights, versions), strict=True):
                by_class[name] = Series(np.nan_to_num(values, nan=values[0]), ranking.boxes[None])
        return found

    def resampled(self, series: Series) -> tuple[np.ndarray, float]:
        sizes = np.array([np.bincount(self.sequences, row) for row in series.sizes])
        return widened(series.values[0], series.values[1:], self.draws, sizes)

    def described(self, by_class: Mapping[str, Series], images: np.ndarray, averaged: list[str]) -> dict[str, Any]:
        """Say what stands behind a subset's figures. `images` is a mask, and `averaged` the classes in its mean."""
        return {
            "images": int(images.sum()),
            "sequences": len(np.unique(self.sequences[images])),
            "boxes": {name: int(each.sizes.sum()) for name, each in by_class.items()},
            "ap": {name: round(float(each.values[0]), 3) for name, each in by_class.items()},
            "classes": averaged,
        }


def _within(rankings: Mapping[str, Ranking], images: np.ndarray) -> dict[str, Ranking]:
    return {name: ranking.within(images) for name, ranking in rankings.items() if ranking.boxes[images].any()}


def _class_mean(by_class: Mapping[str, Series], names: Collection[str]) -> Series:
    values, sizes = zip(*(by_class[name] for name in names), strict=True)
    return Series(np.mean(values, 0), np.vstack(sizes))


def _toolkit_figures(split: _Split) -> dict[str, Series]:
    """Return AP as VisDrone's toolkit prints it, at IoU 0.5 to 0.95, 0.5 and 0.75.

    The toolkit weighs each class by the number of images that show it, and counts a difficult box as missed.
    """
    means = {}
    for percent in range(50, 100, 5):
        rankings = split.rankings(split.matches.judged(percent / 100), with_difficult=True)
        values, sizes = zip(*split.precisions(rankings, ALL_POINT)[0].values(), strict=True)
        means[percent] = np.average(values, 0, [np.count_nonzero(boxes) for boxes in sizes])
    figures = {"toolkit_ap": np.mean(list(means.values()), 0), "toolkit_ap50": means[50], "toolkit_ap75": means[75]}
    return {name: Series(each, np.vstack(sizes).sum(0, keepdims=True)) for name, each in figures.items()}
