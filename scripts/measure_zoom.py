"""Score a one-class run on a data set's largest test frames, and on copies of them at other scales.

python scripts/measure_zoom.py RUN DATA
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from repro import Detector
from repro.data.dataset import Sample
from repro.data.load import load_dataset
from repro.evaluation.score import score
from repro.preprocessing import box_sizes


def resized(sample: Sample, factor: float) -> Sample:
    width, height = (round(side * factor) for side in sample.size)
    image = cv2.resize(sample.read(), (width, height), interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)
    return replace(sample, size=(width, height), boxes=sample.boxes * np.float32(factor), read=lambda: image)


def cut(sample: Sample, width: int, height: int) -> Sample:
    """The window around the median box. A box that it cuts by much is marked difficult, and so is not scored."""
    centre = np.median(sample.boxes.reshape(-1, 2, 2).mean(1), 0)
    left, top = (centre - [width / 2, height / 2]).clip(0, np.subtract(sample.size, [width, height])).astype(int)
    image = sample.read()[top : top + height, left : left + width]
    boxes = (sample.boxes - [left, top] * 2).clip(0, [width, height] * 2).astype(np.float32)
    visible = (box_sizes(boxes) / box_sizes(sample.boxes)) ** 2
    labels = {"boxes": boxes, "labels": sample.labels, "difficult": sample.difficult | (visible < 0.7)}
    return replace(sample, size=(width, height), read=lambda: image, **{k: v[visible > 0] for k, v in labels.items()})


def higher(sample: Sample) -> Sample:
    """Four half-size copies in a frame of the same size, as from twice the altitude."""
    half = resized(sample, 0.5)
    image, (width, height) = np.tile(half.read(), (2, 2, 1)), half.size
    boxes = np.vstack([half.boxes + np.float32([x, y] * 2) for x in (0, width) for y in (0, height)])
    copies = {"labels": np.tile(sample.labels, 4), "difficult": np.tile(sample.difficult, 4)}
    return replace(sample, size=(2 * width, 2 * height), boxes=boxes, read=lambda: image, **copies)


COPIES: dict[str, Callable[[Sample], Sample]] = {
    "as they are": lambda sample: resized(sample, 1),
    "two thirds the size": lambda sample: resized(sample, 2 / 3),
    "twice the size": lambda sample: resized(sample, 2),
    "cut to 5/12 of each side": lambda sample: cut(sample, *(side * 5 // 12 for side in sample.size)),
    "from twice the altitude": higher,
}


def main(run: Path, data: Path) -> None:
    dataset = load_dataset(data, one_class=True)
    largest = max((sample.size for sample in dataset.test), key=np.prod)
    for name, copy in COPIES.items():
        detector = Detector.load(run)
        test = [copy(sample) for sample in dataset.test if sample.size == largest]
        began = time.process_time()
        found = detector.detect_all(test)
        milliseconds = 1000 * (time.process_time() - began) / len(test)
        zooms = detector.zooms_used.summary().strip()
        alone = [detector(sample.read(), threshold=0) for sample in test]
        together, apart = (score(replace(dataset, test=test), each)["metrics"]["map"] for each in (found, alone))
        print(f"{name}: AP {together:.1f} ({apart:.1f} one by one), {milliseconds:.0f} ms of CPU a frame, {zooms}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
