"""A data set as the numbered batches that a net's data layer describes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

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
from repro.training import mosaics
from repro.training.object_sampler import ObjectSampler


class Stage(NamedTuple):
    first: int  # the number of its first batch
    layer: Message  # the data layer
    augment: Augment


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
            Stage(first, layer.proto, family.augmentation(layer, wanted.size if wanted else 0))
            for first, layer in sorted(stages.items(), reverse=True)
        ]
        self.steps = steps if wanted and wanted.rescales else None
        self.samples, self.seed = samples, seed
        self.objects = ObjectSampler(samples, wanted.favour_small) if wanted and wanted.by_object else None
        self.wanted = wanted
        self.clutter: dict[int, np.ndarray] = {}
        # Shuffled epochs defeat any eviction rule, so the first images to come simply stay.
        self.cache: dict[int, tuple[np.ndarray, float | None]] = {}
        self.room = cache_bytes

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        return self.inputs(batch, *self.raw(batch))

    def raw(self, batch: int) -> tuple[Tensor, Tensor]:
        """Make a batch's augmented pixels, as (N, H, W, 3) bytes, and its label blob."""
        stage = self._stage(batch)
        size = stage.layer.data_param.batch_size
        examples = [self._example(stage, position) for position in range(batch * size, (batch + 1) * size)]
        images, rows = zip(*examples, strict=True)
        return torch.from_numpy(np.stack(images)), label_blob(rows)

    def inputs(self, batch: int, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Turn a raw batch into the data layer's tops: subtract the mean and scale, on the device of `pixels`."""
        proto = self._stage(batch).layer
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
        return int(max(stage.layer.data_param.batch_size * self._example(stage, 0)[0].nbytes for stage in self.stages))

    def _stage(self, batch: int) -> Stage:
        return next(stage for stage in self.stages if stage.first <= batch)

    def _example(self, stage: Stage, position: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, 1 + stage.first, position])
        # The last stage shows real ground, since a mosaic's global means and deep features differ from a frame's.
        if self.wanted and (count := self.wanted.mosaic) and not stage.first:
            param = stage.layer.transform_param
            side = param.resize_param.width
            return mosaics.joined(self._pieces(side // count, param, rng), count, side, rng)
        epoch, place = divmod(position, len(self.samples))
        if self.objects:
            index, focus = self.objects.draw(rng)
        else:
            index, focus = int(_shuffled(len(self.samples), self.seed, epoch)[place]), None
        image, rows, factor = self._frame(index)
        return stage.augment(image, rows, rng, focus, factor)

    def _pieces(self, side: int, param: Message, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A mosaic's pieces. Each frame gives several, so that few frames are decoded."""
        assert self.wanted and self.objects
        for _ in range(self.wanted.mosaic):
            index, focus = self.objects.draw(rng)
            image, rows, factor = self._frame(index)
            if index not in self.clutter:
                self.clutter[index] = mosaics.clutter_map(image, rows)
            for _ in range(self.wanted.mosaic):
                if focus is None or rng.random() < mosaics.CLUTTER:
                    centre = mosaics.clutter_centre(self.clutter[index], rng)
                else:
                    centre, focus = (rows[focus, 2:4] + rows[focus, 4:6]) / 2, self.objects.draw_in(index, rng)
                zoom = (factor or 1) * np.exp(rng.uniform(*np.log(self.wanted.zoom)))
                yield mosaics.piece(image, rows, centre, zoom, side, param, rng)

    def _frame(self, index: int) -> tuple[np.ndarray, np.ndarray, float | None]:
        """An image, its annotation rows, and the factor that brings it to the run's scale."""
        sample = self.samples[index]
        image, factor = self.cache.get(index) or self._read(index)
        corners = sample.boxes / (sample.size * 2)
        rows = np.column_stack([sample.labels, np.zeros(len(corners)), corners, sample.difficult]).astype(np.float32)
        return image, rows, factor

    def _read(self, index: int) -> tuple[np.ndarray, float | None]:
        image, factor = _without_unlabelled_regions(self.samples[index]), None
        if self.steps:
            image, factor = halved(image, self.steps.resize * self.steps.usual_zoom(self.samples[index].size))
        if image.nbytes <= self.room:
            self.cache[index], self.room = (image, factor), self.room - image.nbytes
        return image, factor


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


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
