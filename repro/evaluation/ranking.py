"""One class's detections in order of score, in a form that makes AP cheap to compute for every resample."""

from dataclasses import dataclass

import numpy as np

from repro.evaluation.average_precision import average_precision

ALL_POINT, ELEVEN_POINT = "MaxIntegral", "11point"
CURVE_POINTS = 50


@dataclass(frozen=True)
class Ranking:
    """Precision only matters at a true detection, so the false ones are grouped by the true one that follows."""

    true_images: np.ndarray  # the image of each true detection, best score first
    false_images: np.ndarray  # the image of each false detection that comes before the last true one
    false_before: np.ndarray  # how many false ones come before each true one
    boxes: np.ndarray  # the number of boxes to find in each image

    @classmethod
    def of(cls, images: np.ndarray, true: np.ndarray, boxes: np.ndarray) -> "Ranking":
        """Build a ranking from each detection's image and whether it is true, in falling order of score."""
        ranks = np.flatnonzero(true)
        end = ranks[-1] if len(ranks) else 0
        return cls(images[ranks], images[:end][~true[:end]], ranks - np.arange(len(ranks)), boxes)

    def within(self, chosen: np.ndarray) -> "Ranking":
        """Return the ranking of only those images that a mask chooses."""
        true, false = chosen[self.true_images], chosen[self.false_images]
        before = _running_sum(false)[self.false_before[true]]
        false_images = self.false_images[false][: before.max(initial=0)]
        return Ranking(self.true_images[true], false_images, before, self.boxes * chosen)

    def precisions(self, weights: np.ndarray, versions: tuple[str, ...]) -> np.ndarray:
        """Return AP in percent as (versions, rows), for rows of image weights. NaN means that no box has weight."""
        values = np.full((len(versions), len(weights)), np.nan)
        gaps = np.diff(self.false_before, prepend=0)
        filled = np.flatnonzero(gaps)
        starts, false_images = self.false_before[filled] - gaps[filled], self.false_images.astype(np.intp)
        false = np.zeros(len(gaps))
        for row, (weight, boxes) in enumerate(zip(weights, weights @ self.boxes, strict=True)):
            if boxes:
                false[filled] = np.add.reduceat(weight.take(false_images), starts)
                true = weight[self.true_images]
                values[:, row] = [100 * average_precision(true, false, boxes, version) for version in versions]
        return values

    def curve(self) -> dict[str, list[float]]:
        """Return points of recall, each with the best precision at that recall or a higher one."""
        hits = np.arange(1, len(self.true_images) + 1)
        envelope = np.maximum.accumulate((hits / (hits + self.false_before))[::-1])[::-1]
        shown = np.linspace(0, len(hits) - 1, min(CURVE_POINTS, len(hits))).round().astype(int)
        return {
            "recall": (hits[shown] / self.boxes.sum()).round(3).tolist(),
            "precision": envelope[shown].round(3).tolist(),
        }


def _running_sum(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values)])
