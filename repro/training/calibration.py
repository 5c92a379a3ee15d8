"""What a finished run learns about its own detections, from training images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from repro.data.dataset import Dataset, Detections, Sample
from repro.detection.detector import Detector
from repro.detection.zoom import weigh
from repro.evaluation.counting import DEFAULT_THRESHOLD, best_count_threshold, calibration_samples
from repro.machine import Compute
from repro.preprocessing import Preprocessing, box_sizes
from repro.run_folder import RunFolder, RunInfo
from repro.training.scale import LEAST_SPREAD


def calibrated(info: RunInfo, run: RunFolder, dataset: Dataset, compute: Compute) -> RunInfo:
    """`info` with the count threshold, and with what the search for a zoom compares other footage with."""
    if not (steps := info.preprocessing):
        return info
    detector = Detector(run.deploy, run.weights, steps, info.classes, ours=bool(info.recipe), compute=compute)
    detector.seeks_zoom = False  # the search needs the threshold, and these frames' zoom is known
    samples = calibration_samples(dataset.train)
    found = detector.detect_all(samples)
    threshold = best_count_threshold(samples, found, dataset.protocol)
    return replace(info, preprocessing=_as_detected(steps, samples, found, threshold), count_threshold=threshold)


def _as_detected(
    steps: Preprocessing, samples: Sequence[Sample], found: Sequence[Detections], threshold: float
) -> Preprocessing:
    """A net is surer of large objects, so the boxes that it counts are on the whole larger than the labelled ones."""
    scores = np.concatenate([each.scores for each in found])
    if not steps.trained:
        return steps
    if threshold == DEFAULT_THRESHOLD or not (counted := scores > threshold).any():  # no threshold suited its boxes
        return replace(steps, trained=replace(steps.trained, learned=False))
    factors = (steps.factors(sample.size, steps.usual_zoom(sample.size)) for sample in samples)
    sizes = [box_sizes(each.boxes * np.tile(factor, 2)) for each, factor in zip(found, factors, strict=True)]
    size, typical = float(np.median(np.concatenate(sizes)[counted])), float(np.median(scores[counted]))
    larger = size / steps.trained.size
    sureness = max(weigh(scores, threshold, typical)[1], 0.01)
    by_frame = [weigh(each.scores, threshold, typical)[1] / sureness for each in found]
    # The net will be less sure of frames that it has not seen. Where it is unsure of many, that tells nothing.
    low_sureness = float(np.quantile(by_frame, 0.1))
    low, high = steps.trained.spread
    trained = replace(
        steps.trained,
        size=round(size, 2),
        spread=(min(round(low / larger, 3), low), max(round(high / larger, 3), LEAST_SPREAD[1])),
        learned=True,
        typical_score=typical,
        typical_sureness=sureness,
        least_sureness=round(0.7 * low_sureness, 3) if low_sureness > 0.25 else 0,
    )
    return replace(steps, trained=trained)
