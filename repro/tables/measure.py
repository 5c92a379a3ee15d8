"""Measuring a finished run: its scores on the test split, its size and its speed."""

import copy
import re
import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repro.data import weather
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.detection.detector import Detector, as_vehicles
from repro.evaluation.counting import best_count_threshold, calibration_samples
from repro.evaluation.score import score
from repro.families import NETS
from repro.machine import Compute, hardware
from repro.run_folder import RunFolder
from repro.tables.catalog import TABLES
from repro.tables.records import Record
from repro.timing import milliseconds
from repro.training.snapshots import read_log

RESAMPLES = 200
KAPPAS = range(5)
_CURVE_POINTS = 50
# The metrics in which rows are compared. Only their resamples are kept, since those are most of a record's size.
_COMPARED = re.compile(r"map|map70|map_frequent|vehicle|map/object_size=.*|map(70)?/(light=fog|simulated=.*)")


@dataclass(frozen=True)
class Scoring:
    """What all runs of a section are scored with, beyond their own fold's images."""

    compute: Compute
    all_boxes: Mapping[str, int] | None  # each class's boxes over all folds; None without folds
    simulates: bool  # the images are in colour and none is marked as foggy, so night and fog are simulated

    @staticmethod
    def of(dataset: Dataset, folds: int, compute: Compute) -> "Scoring":
        samples = [*dataset.train, *dataset.test]
        labels = Counter(label for sample in samples for label in sample.labels[~sample.difficult].tolist())
        boxes = {name: labels[label] for label, name in enumerate(dataset.classes, 1)}
        has_fog = any(("light", "fog") in sample.attribute_values() for sample in samples)
        return Scoring(compute, boxes if folds > 1 else None, not has_fog and weather.in_colour(dataset.test))


def measure(run: RunFolder, dataset: Dataset, scoring: Scoring, paper: str) -> Record:
    """Score a run. `paper` is the id of the paper to whose tables its net belongs."""
    info, detector = (
        run.read_info(),
        Detector.load(run.path, device=scoring.compute.device, exact=scoring.compute.exact),
    )
    record = {"net": info.net, "key": info.key, "backbone": info.settings["backbone"]}
    record |= {"training": info.training, "count_threshold": info.count_threshold}
    if (kappa := detector.network.output.min_votes) is not None:
        record["by_kappa"] = _kappa_sweep(detector, dataset)
        one_class = record["score"] = copy.deepcopy(record["by_kappa"][kappa])
    else:
        found = detector.detect_all(dataset.test)
        one_class = record["score"] = score(dataset, found, info.count_threshold, RESAMPLES, scoring.all_boxes)
        if len(dataset.classes) > 1:
            one_class = score(as_one_class(dataset), list(map(as_vehicles, found)), resamples=RESAMPLES)
    _copy_metric(one_class, "map", record["score"], "vehicle")
    for table in TABLES.values():
        in_table = info.net not in NETS or any(row.net == info.net for row in table.rows)
        if scoring.simulates and table.simulates and table.paper.id == paper and in_table:
            for condition in weather.CONDITIONS:
                changed = weather.simulated(dataset, condition)
                result = score(changed, detector.detect_all(changed.test), resamples=RESAMPLES)
                _copy_metric(result, table.metric, record["score"], f"{table.metric}/simulated={condition}")
    for each in (record["score"], *record.get("by_kappa", ())):
        each["resampled"] = {name: values for name, values in each["resampled"].items() if _COMPARED.fullmatch(name)}
    log = np.array([(row.iteration, row.loss) for row in read_log(run)])
    record["loss"] = [part.mean(0).round(3).tolist() for part in np.array_split(log, min(len(log), _CURVE_POINTS))]
    return record


def _copy_metric(source: Mapping[str, Any], metric: str, target: dict[str, Any], name: str) -> None:
    for part in ("metrics", "resampled", "freedom"):
        if metric in source[part]:
            target[part][name] = source[part][metric]


def _kappa_sweep(detector: Detector, dataset: Dataset) -> list[dict[str, Any]]:
    """Score the net at each kappa, from one pass over the images. Each kappa gets its own count threshold."""
    seen = calibration_samples(dataset.train)
    train, test = detector.find_all(seen), detector.find_all(dataset.test)
    scores = []
    for kappa in KAPPAS:
        on_train, on_test = ([each[each.votes >= kappa].detections() for each in part] for part in (train, test))
        scores.append(score(dataset, on_test, best_count_threshold(seen, on_train, dataset.protocol), RESAMPLES))
    return scores


def cost(run: RunFolder, dataset: Dataset, compute: Compute) -> dict[str, Any]:
    """Measure the deploy net's size, and its median time from an input tensor of its declared size to detections."""
    detector = Detector.load(run.path, device=compute.device, exact=compute.exact)
    network = detector.network
    detector.preprocessing = replace(detector.preprocessing, size=network.declared_size)
    samples = dataset.test[:: max(len(dataset.test) // 8, 1)]
    frames = [detector.prepare(sample.read()) for sample in samples]
    times = [milliseconds(partial(network.model, **{network.input: frame})) for frame in [frames[0], *frames]]
    return {
        "parameters": sum(blob.numel() for blob in detector.net.parameters()),
        "gflops": round(detector.net.flops / 1e9, 2),
        "ms": round(statistics.median(times[1:]), 1),
        "hardware": hardware(compute.device),
    }
