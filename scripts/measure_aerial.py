"""Score a run on VisDrone's images, with car, van, truck and bus as one class. It made the figures of `aerial`'s card.

python scripts/measure_aerial.py RUN VISDRONE_FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from repro import Detector
from repro.data.dataset import Sample
from repro.data.load import load_dataset
from repro.evaluation.score import score

VEHICLES = ("car", "van", "truck", "bus")
TOP_DOWN = ("9999999_00083_d_0000028", "9999999_00087_d_0000030", "9999999_00089_d_0000031")


def main(run: str, data: Path) -> None:
    dataset = load_dataset(data)
    labels = [dataset.classes.index(name) + 1 for name in VEHICLES]

    def vehicles(sample: Sample) -> Sample:
        kept = np.isin(sample.labels, labels)
        ones = np.ones(kept.sum(), np.int64)
        return replace(sample, boxes=sample.boxes[kept], labels=ones, difficult=sample.difficult[kept])

    every = [vehicles(sample) for sample in (*dataset.train, *dataset.test)]
    for name, samples in {"top-down": [each for each in every if each.id in TOP_DOWN], "all": every}.items():
        detector = Detector.load(run)
        part = replace(dataset, classes=("vehicle",), protocol="voc", train=[], test=samples)
        metrics = score(part, detector.detect_all(samples), detector.threshold)["metrics"]
        print(
            f"{name}: {len(samples)} images, {sum(len(each.boxes) for each in samples)} boxes; "
            f"AP@0.5 {metrics['map']:.1f}, AP@0.7 {metrics['map70']:.1f}, count MAE {metrics['mae']:.1f}"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
