"""A data set as the numbered batches that a net's data layer describes."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from converters.data import label_blob
from converters.formats import Message
from converters.layers import Layer
from repro.data.dataset import Sample
from repro.families import Augment, data_layers
from repro.preprocessing import Preprocessing, halved
from repro.recipe import MEAN, Augmentation

CROWD, RARE = 0.6, 0.2  # a box's weight is (boxes in its image) ** -CROWD * (its class's share) ** -RARE


class Batches:
    """Batch number n depends on the seed and n alone, so a resumed run needs no other state. Each epoch is shuffled.

    `stages` gives the data layer that holds from each batch number on. `wanted` is the recipe's part, where the net
    has one, and `steps` the run's preprocessing. Up to `cache_bytes` of decoded images are kept.
    """

    def __init__(
        self,
        stages: Mapping[int, Layer],
        samples: Sequence[Sample],
        seed: int,
        wanted: Augmentation | None = None,
        steps: Preprocessing | None = None,
        cache_bytes: int = 0,
    ) -> None:
        ((_, family),) = data_layers([stages[0].proto])
        self.stages = [
            (first, layer.proto, family.augmentation(layer, wanted.size if wanted else 0))
            for first, layer in sorted(stages.items(), reverse=True)
        ]
        self.steps = steps if wanted and wanted.rescales else None
        self.samples, self.seed = samples, seed
        self.objects = ObjectSampler(samples) if wanted and wanted.by_object else None
        # Shuffled epochs defeat any eviction rule, so the first images to come simply stay.
        self.cache: dict[int, tuple[np.ndarray, float | None]] = {}
        self.room = cache_bytes

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        return self.inputs(batch, *self.raw(batch))

    def raw(self, batch: int) -> tuple[Tensor, Tensor]:
        """Make a batch's augmented pixels, as (N, H, W, 3) bytes, and its label blob."""
        first, proto, transform = self._stage(batch)
        size = proto.data_param.batch_size
        examples = [self._example(first, position, transform) for position in range(batch * size, (batch + 1) * size)]
        images, rows = zip(*examples, strict=True)
        return torch.from_numpy(np.stack(images)), label_blob(rows)

    def inputs(self, batch: int, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Turn a raw batch into the data layer's tops: subtract the mean and scale, on the device of `pixels`."""
        proto = self._stage(batch)[1]
        param, images = proto.transform_param, pixels.float()
        if param.mean_value:
            # Whole rows subtract several times faster than runs of three.
            row = torch.tensor(param.mean_value).expand(pixels.shape[2:]).flatten()
            images.flatten(2).sub_(row.to(pixels.device, non_blocking=True))
        images = images if param.scale == 1 else images.mul_(param.scale)
        return dict(zip(proto.top, (images.permute(0, 3, 1, 2), labels), strict=True))

    @cached_property
    def most_bytes(self) -> int:
        """The size of a raw batch's pixels, in the stage where that is largest."""
        return max(
            proto.data_param.batch_size * self._example(first, 0, transform)[0].nbytes
            for first, proto, transform in self.stages
        )

    def _stage(self, batch: int) -> tuple[int, Message, Augment]:
        return next(stage for stage in self.stages if stage[0] <= batch)

    def _example(self, stage: int, position: int, transform: Augment) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, 1 + stage, position])
        epoch, place = divmod(position, len(self.samples))
        if self.objects:
            index, focus = self.objects.draw(rng)
        else:
            index, focus = int(_shuffled(len(self.samples), self.seed, epoch)[place]), None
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


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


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
