"""Batches for the data layers that can read their own source."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.data.lmdb_source import LmdbSource, annotation_rows
from converters.data.transform import NO_BOXES, Transform, image_blob, label_blob
from converters.formats.files import locate
from converters.formats.schema import enum_name
from converters.layers.registry import Layer


class Feed(Protocol):
    def __call__(self, batch: int, seed: int) -> Sequence[Tensor]:
        """The layer's tops. They depend on the two numbers alone, so a resumed run sees the same data."""


class LmdbFeed:
    def __init__(self, layer: Layer) -> None:
        param, transform = layer.proto.data_param, layer.proto.transform_param
        path = locate(param.source, layer.path.parent)
        if path is None:
            raise layer.error(f"source {param.source!r} was not found; pass its tops as inputs")
        layer.require(enum_name(param, "backend") == "LMDB", "backend supports LMDB only")
        layer.refuse(param, "rand_skip")
        self.layer, self.transform = layer, Transform(layer)
        self.source = LmdbSource(path, annotated=layer.proto.type == "AnnotatedData")
        colour = transform.force_color or param.force_encoded_color
        self.flags = cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE if transform.force_gray else -1

    def example(self, index: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        record = self.source.record(index)
        datum, rows = (record.datum, annotation_rows(record)) if self.source.annotated else (record, NO_BOXES)
        rng = np.random.default_rng([seed, index])
        return *self.transform(self.source.pixels(datum, self.flags), rows, rng, datum.encoded), datum.label

    def __call__(self, batch: int, seed: int) -> Sequence[Tensor]:
        size = self.layer.proto.data_param.batch_size
        images, rows, labels = zip(*(self.example(batch * size + i, seed) for i in range(size)), strict=True)
        self.layer.require(len({image.shape for image in images}) == 1, "the images of a batch differ in size")
        return image_blob(images), label_blob(rows) if self.source.annotated else torch.tensor(labels).float()


def open_feed(layer: Layer) -> Feed | None:
    """The layer's feed, or None for a type whose tops the caller must pass."""
    return LmdbFeed(layer) if layer.proto.type in ("Data", "AnnotatedData") else None
