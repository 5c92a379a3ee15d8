"""Drawing the boxes that training crops are cut around."""

from collections.abc import Sequence

import numpy as np

from repro.data.dataset import Sample
from repro.preprocessing import box_sizes

CROWD, RARE = 0.6, 0.2  # a box's weight is (boxes in its image) ** -CROWD * (its class's share) ** -RARE
_SIZE_LIMITS = (0.4, 1.5)  # relative to its class's median; so a stray label of a few pixels is not drawn all the time


class ObjectSampler:
    """Crowded images come up more often than sparse ones, and rare classes more than their share: a small crop of a
    uniformly drawn image shows too few of either. `favour_small` is the recipe's.
    """

    def __init__(self, samples: Sequence[Sample], favour_small: float = 0) -> None:
        self.counts = counts = np.array([len(sample.boxes) for sample in samples])
        labels = np.concatenate([sample.labels for sample in samples])
        # An image without boxes gets one entry too, and gives a crop of background.
        self.images = np.concatenate([np.repeat(np.arange(len(samples)), counts), np.flatnonzero(counts == 0)])
        self.first = np.cumsum(counts) - counts
        shares = np.bincount(labels)[labels] / len(labels)
        self.weights = np.repeat(counts, counts) ** -CROWD * shares**-RARE
        if favour_small:
            sizes = box_sizes(np.concatenate([sample.boxes for sample in samples]))
            for label in np.unique(labels):
                sizes[labels == label] /= np.median(sizes[labels == label])
            factors = sizes.clip(*_SIZE_LIMITS) ** -favour_small
            self.weights *= factors / np.average(factors, weights=self.weights)
        self.cumulative = np.cumsum(np.concatenate([self.weights, np.ones(len(self.images) - len(labels))]))

    def draw(self, rng: np.random.Generator) -> tuple[int, int | None]:
        """An image's index, and the box's within it."""
        entry = _drawn(self.cumulative, rng)
        image = int(self.images[entry])
        return image, int(entry - self.first[image]) if entry < len(self.weights) else None

    def draw_in(self, image: int, rng: np.random.Generator) -> int:
        """The index of a box within an image that has some."""
        return _drawn(self.weights[self.first[image] :][: self.counts[image]].cumsum(), rng)


def _drawn(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))
