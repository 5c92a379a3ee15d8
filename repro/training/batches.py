"""A data set as the numbered batches that a net's data layer describes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from torch import Tensor

from converters.data.transform import Transform, image_blob, label_blob
from converters.graph import Node
from repro.data.dataset import Sample
from repro.profiles import MEAN
from repro.training.ganet_crops import GanetCrops

IMAGE_CACHE_BYTES = 1200 << 20


class Batches:
    """Batch number n depends on the seed and n alone, so a resumed run needs no other state. Each epoch is shuffled."""

    def __init__(self, node: Node, samples: Sequence[Sample], seed: int, cache_bytes: int = IMAGE_CACHE_BYTES) -> None:
        self.tops, self.size = node.tops, node.layer.proto.data_param.batch_size
        self.samples, self.seed = samples, seed
        self.transform = GanetCrops(node.layer) if node.type == "GANetData" else Transform(node.layer, exact=False)
        self.order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(len(samples)))
        # Shuffled epochs defeat any eviction rule, so the first images to come simply stay.
        self.cache: dict[int, np.ndarray] = {}
        self.room = cache_bytes

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        images, rows = zip(*map(self._example, range(batch * self.size, (batch + 1) * self.size)), strict=True)
        return dict(zip(self.tops, (image_blob(images), label_blob(rows)), strict=True))

    def _example(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, place = divmod(position, len(self.samples))
        index = int(self.order(epoch)[place])
        sample = self.samples[index]
        if (image := self.cache.get(index)) is None:
            image = _without_unlabelled_regions(sample)
            if image.nbytes <= self.room:
                self.cache[index], self.room = image, self.room - image.nbytes
        corners = sample.boxes / (sample.size * 2)
        rows = np.column_stack([sample.labels, np.zeros(len(corners)), corners, sample.difficult]).astype(np.float32)
        return self.transform(image, rows, np.random.default_rng([self.seed, 1, position]))


def _without_unlabelled_regions(sample: Sample) -> np.ndarray:
    """The image with its ignore regions blanked, lest their vehicles be learned as background."""
    image = sample.read()
    if not len(sample.ignore):
        return image
    blanked = image.copy()
    for regions, source in ((sample.ignore, np.broadcast_to(np.uint8(MEAN), image.shape)), (sample.boxes, image)):
        for left, top, right, bottom in regions.round().clip(0).astype(int):
            blanked[top:bottom, left:right] = source[top:bottom, left:right]
    return blanked
