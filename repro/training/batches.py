"""A data set as the numbered batches that a net's data layer describes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from converters.data import image_blob, label_blob
from converters.layers import Layer
from repro.data.dataset import Sample
from repro.families import Augment, data_layers
from repro.preprocessing import Preprocessing, halved
from repro.recipe import MEAN, Augmentation

IMAGE_CACHE_BYTES = 1200 << 20
CROWD, RARE = 0.6, 0.2  # a box's weight is (boxes in its image) ** -CROWD * (its class's share) ** -RARE


class Batches(Dataset[dict[str, Tensor]]):
    """Batch number n depends on the seed and n alone, so a resumed run needs no other state. Each epoch is shuffled.

    `stages` gives the data layer that holds from each batch number on. `wanted` is the recipe's part, where the net
    has one, and `steps` the run's preprocessing.
    """

    def __init__(
        self,
        stages: Mapping[int, Layer],
        samples: Sequence[Sample],
        seed: int,
        wanted: Augmentation | None = None,
        steps: Preprocessing | None = None,
    ) -> None:
        ((_, family),) = data_layers([stages[0].proto])
        self.stages = [
            (first, layer.proto, family.augmentation(layer, wanted.size if wanted else 0))
            for first, layer in sorted(stages.items(), reverse=True)
        ]
        self.steps = steps if wanted and wanted.rescales else None
        self.samples, self.seed = samples, seed
        self.order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(len(samples)))
        self.objects = ObjectSampler(samples) if wanted and wanted.by_object else None
        # Shuffled epochs defeat any eviction rule, so the first images to come simply stay.
        self.cache: dict[int, tuple[np.ndarray, float | None]] = {}
        self.room = IMAGE_CACHE_BYTES

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        first, proto, transform = next(stage for stage in self.stages if stage[0] <= batch)
        size = proto.data_param.batch_size
        examples = [self._example(first, position, transform) for position in range(batch * size, (batch + 1) * size)]
        images, rows = zip(*examples, strict=True)
        return dict(zip(proto.top, (image_blob(images), label_blob(rows)), strict=True))

    def _example(self, stage: int, position: int, transform: Augment) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, 1 + stage, position])
        epoch, place = divmod(position, len(self.samples))
        index, focus = self.objects.draw(rng) if self.objects else (int(self.order(epoch)[place]), None)
        sample = self.samples[index]
        image, factor = self.cache.get(index) or self._read(index)
        corners = sample.boxes / (sample.size * 2)
        rows = np.column_stack([sample.labels, np.zeros(len(corners)), corners, sample.difficult]).astype(np.float32)
        return transform(image, rows, rng, focus, factor)

    def _read(self, index: int) -> tuple[np.ndarray, float | None]:
        """An image, and the factor that brings it to the run's scale."""
        image, factor = _without_unlabelled_regions(self.samples[index]), None
        if self.steps:
            image, factor = halved(image, self.steps.resize * (self.steps.trained_zoom(self.samples[index].size) or 1))
        if image.nbytes <= self.room:
            self.cache[index], self.room = (image, factor), self.room - image.nbytes
        return image, factor


class ObjectSampler:
    """Draws a box to crop round. Crowded images come up more often than sparse ones, and rare classes more than
    their share: a small crop of a uniformly drawn image shows too few of either.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        counts = np.array([len(sample.boxes) for sample in samples])
        labels = np.concatenate([sample.labels for sample in samples])
        # An image without boxes gets one entry too, and gives a crop of background.
        self.images = np.concatenate([np.repeat(np.arange(len(samples)), counts), np.flatnonzero(counts == 0)])
        self.first = np.cumsum(counts) - counts
        shares = np.bincount(labels)[labels] / len(labels)
        weights = np.repeat(counts, counts) ** -CROWD * shares**-RARE
        self.boxes = len(labels)
        self.cumulative = np.cumsum(np.concatenate([weights, np.ones(len(self.images) - self.boxes)]))

    def draw(self, rng: np.random.Generator) -> tuple[int, int | None]:
        """An image's index, and the box's within it."""
        entry = int(np.searchsorted(self.cumulative, rng.random() * self.cumulative[-1]))
        image = int(self.images[entry])
        return image, int(entry - self.first[image]) if entry < self.boxes else None


def _without_unlabelled_regions(sample: Sample) -> np.ndarray:
    """The image with its ignore regions blanked, lest their vehicles be learned as background."""
    image = sample.read()
    if not len(sample.ignore):
        return image
    blanked = image.copy()
    for regions, source in (
        (sample.ignore, np.broadcast_to(np.array(MEAN, np.uint8), image.shape)),
        (sample.boxes, image),
    ):
        for left, top, right, bottom in regions.round().clip(0).astype(int):
            blanked[top:bottom, left:right] = source[top:bottom, left:right]
    return blanked
