"""Measuring a finished run: its scores on the test split, its size and its speed."""

import statistics
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.detection.detector import Detector, as_vehicles
from repro.evaluation.counting import best_count_threshold, calibration_samples
from repro.evaluation.score import score
from repro.machine import Compute, hardware
from repro.run_folder import RunFolder
from repro.tables.records import Record
from repro.timing import milliseconds
from repro.training.snapshots import read_log

RESAMPLES = 200
KAPPAS = range(5)
_CURVE_POINTS = 50


def measure(run: RunFolder, dataset: Dataset, compute: Compute) -> Record:
    info, detector = run.read_info(), Detector.load(run.path, device=compute.device, exact=compute.exact)
    record = {"net": info.net, "seed": info.settings["seed"], "key": info.key, "backbone": info.settings["backbone"]}
    record |= {"training": info.training, "count_threshold": info.count_threshold}
    if (kappa := detector.network.output.min_votes) is not None:
        record["by_kappa"] = _kappa_sweep(detector, dataset)
        record["score"] = record["by_kappa"][kappa]
        one_class = record["score"]
    else:
        found = detector.detect_all(dataset.test)
        one_class = record["score"] = score(dataset, found, info.count_threshold, RESAMPLES)
        if len(dataset.classes) > 1:
            one_class = score(as_one_class(dataset), list(map(as_vehicles, found)), resamples=RESAMPLES)
    for part in ("metrics", "resampled", "freedom"):
        if "map" in one_class[part]:
            record["score"][part]["vehicle"] = one_class[part]["map"]
    log = np.array([(row.iteration, row.loss) for row in read_log(run)])
    record["loss"] = [part.mean(0).round(3).tolist() for part in np.array_split(log, min(len(log), _CURVE_POINTS))]
    return record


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
