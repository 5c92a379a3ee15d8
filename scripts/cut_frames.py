"""Copy a data set as one class in YOLO's layout, with its training frames cut into squares and its test frames whole.

A net trained on the copy meets test frames much larger than its own, which shows what tiling is worth:

    python scripts/cut_frames.py DATA OUT SIDE
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from repro.data.dataset import Sample
from repro.data.load import load_dataset
from repro.detection.tiling import tiles


def pieces(sample: Sample, side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each piece with the boxes whose centre it holds."""
    image, centres = sample.read(), sample.boxes.reshape(-1, 2, 2).mean(1)
    for x, y in tiles(sample.size, (side, side), 0):
        start, end = [x.start, y.start], [x.end, y.end]
        boxes = sample.boxes[((centres >= start) & (centres < end)).all(1)]
        yield image[y.start : y.end, x.start : x.end], boxes.clip(start * 2, end * 2) - start * 2


def main(data: Path, out: Path, side: int) -> None:
    dataset = load_dataset(data)
    for split, samples, limit in (("train", dataset.train, side), ("val", dataset.test, sys.maxsize // 4)):
        for folder in ("images", "labels"):
            (out / folder / split).mkdir(parents=True)
        for index, (image, boxes) in enumerate(piece for sample in samples for piece in pieces(sample, limit)):
            cv2.imwrite(str(out / "images" / split / f"{split}{index}.jpg"), image)
            rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / (
                image.shape[1::-1] * 2
            )
            np.savetxt(out / "labels" / split / f"{split}{index}.txt", rows, "0 %.6f %.6f %.6f %.6f")
    (out / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [vehicle]\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
