"""Batches for the data layers that can read their own source."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.data.transform import NO_BOXES, Transform, image_blob, label_blob
from converters.errors import CaffeError
from converters.formats.files import locate, read_bytes
from converters.formats.hdf5 import read_arrays
from converters.formats.lmdb_source import LmdbSource, annotation_rows
from converters.formats.schema import Message, enum_name
from converters.layers.registry import Layer, Shape
from converters.limits import MAX_BINARY_BYTES


class Feed(Protocol):
    """Reads the batches of one data layer."""

    def __call__(self, batch: int, seed: int) -> Sequence[Tensor]:
        """Read the layer's tops. They depend only on `batch` and `seed`, so a resumed run sees the same data."""

    def item_shapes(self) -> list[Shape]:
        """The shapes of one example, for as many of the first tops as the source decides."""


def _find(layer: Layer, named: str, folder: Path | None = None) -> Path:
    path = locate(named, layer.path.parent) or (folder and locate(named, folder))
    if path is None:
        raise layer.error(f"{named!r} was not found; correct the path, or pass {list(layer.proto.top)} as inputs")
    return path


def _read_lines(layer: Layer, source: Path) -> list[str]:
    text = read_bytes(source, MAX_BINARY_BYTES).decode("utf-8-sig", errors="surrogateescape")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    layer.require(lines, f"{source} lists nothing")
    return lines


@lru_cache(maxsize=8)
def _permutation(count: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def _position(index: int, count: int, shuffle: bool, *seed: int) -> int:
    """The item, out of `count`, that is read at `index`. With `shuffle`, each epoch has its own order."""
    epoch, position = divmod(index, count)
    return int(_permutation(count, epoch, *seed)[position]) if shuffle else position


class _ImageFeed:
    def __init__(self, layer: Layer, param: Message) -> None:
        layer.refuse(param, "rand_skip")
        self.layer, self.param, self.source_path = layer, param, _find(layer, param.source)
        self.transform = Transform(layer)

    def example(self, index: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        """The transformed (H, W, C) image, its annotation rows and its label."""
        raise NotImplementedError

    def item_shapes(self) -> list[Shape]:
        height, width, channels = self.example(0, 0)[0].shape
        return [(channels, height, width)]

    def __call__(self, batch: int, seed: int) -> Sequence[Tensor]:
        size = self.param.batch_size
        images, rows, labels = zip(*(self.example(batch * size + i, seed) for i in range(size)), strict=True)
        self.layer.require(len({image.shape for image in images}) == 1, "the images of a batch differ in size")
        annotated = self.layer.proto.type == "AnnotatedData"
        return image_blob(images), label_blob(rows) if annotated else torch.tensor(labels).float()


class LmdbFeed(_ImageFeed):
    """Data and AnnotatedData: the source is an LMDB of images."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer, layer.proto.data_param)
        layer.require(enum_name(self.param, "backend") == "LMDB", "backend supports LMDB only")
        self.source = LmdbSource(self.source_path, annotated=layer.proto.type == "AnnotatedData")
        transform = layer.proto.transform_param
        colour = transform.force_color or self.param.force_encoded_color
        self.flags = cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE if transform.force_gray else -1

    def example(self, index: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        record = self.source.record(_position(index, len(self.source), self.param.shuffle, seed))
        datum, rows = (record.datum, annotation_rows(record)) if self.source.annotated else (record, NO_BOXES)
        rng = np.random.default_rng([seed, index])
        return *self.transform(self.source.pixels(datum, self.flags), rows, rng, datum.encoded), datum.label


class ImageListFeed(_ImageFeed):
    """ImageData: each line of the source is an image's path and its label."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer, layer.proto.image_data_param)
        layer.require(bool(self.param.new_height) == bool(self.param.new_width), "needs new_height and new_width")
        self.lines = _read_lines(layer, self.source_path)

    def example(self, index: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        param = self.param
        line = self.lines[_position(index, len(self.lines), param.shuffle, seed)]
        *name, label = line.rsplit(maxsplit=1)
        labelled = name and label.removeprefix("-").isdecimal()
        self.layer.require(labelled, f"{self.source_path}: {line!r} is not an image's path and a whole number")
        path = _find(self.layer, param.root_folder + name[0], self.source_path.parent)
        encoded = np.frombuffer(read_bytes(path, MAX_BINARY_BYTES), np.uint8)
        image = cv2.imdecode(encoded, int(param.is_color)) if encoded.size else None
        if image is None:
            raise self.layer.error(f"{path} is not an image")
        if param.new_height:
            image = cv2.resize(image, (param.new_width, param.new_height))
        return *self.transform(np.atleast_3d(image), NO_BOXES, np.random.default_rng([seed, index])), int(label)


class Hdf5Feed:
    """HDF5Data: each line of the source is a file with one data set for each top. One file is in memory at a time."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.param = layer, layer.proto.hdf5_data_param
        layer.require(not layer.proto.HasField("transform_param"), "takes no transform_param")
        source = _find(layer, self.param.source)
        self.paths = [_find(layer, line, source.parent) for line in _read_lines(layer, source)]
        self.arrays = lru_cache(maxsize=1)(self._read)
        self.counts: list[int] = []

    def _read(self, file: int) -> list[np.ndarray]:
        path, tops = self.paths[file], self.layer.proto.top
        stored = read_arrays(path)
        for top in tops:
            usable = top in stored and stored[top].dtype.kind in "fiub" and stored[top].ndim and stored[top].size
            self.layer.require(usable, f"{path} has no numbers named {top!r}")
        self.layer.require(len({len(stored[top]) for top in tops}) == 1, f"the data sets of {path} differ in length")
        return [stored[top] for top in tops]

    def item_shapes(self) -> list[Shape]:
        return [array.shape[1:] for array in self.arrays(0)]

    def example(self, index: int, seed: int) -> list[np.ndarray]:
        epoch, row = divmod(index, sum(self.counts))
        shuffle, files = self.param.shuffle, len(self.paths)
        for slot in range(files):
            file = _position(epoch * files + slot, files, shuffle, seed)
            if row < self.counts[file]:
                break
            row -= self.counts[file]
        row = _position(row, self.counts[file], shuffle, seed, epoch, file)
        return [array[row] for array in self.arrays(file)]

    def __call__(self, batch: int, seed: int) -> Sequence[Tensor]:
        self.counts = self.counts or [len(self.arrays(file)[0]) for file in range(len(self.paths))]
        size = self.param.batch_size
        tops = list(zip(*(self.example(batch * size + i, seed) for i in range(size)), strict=True))
        self.layer.require(all(len({row.shape for row in top}) == 1 for top in tops), "the files differ in shape")
        return [torch.from_numpy(np.stack(top).astype(np.float32)) for top in tops]


_FEEDS: dict[str, Callable[[Layer], Feed]]
_FEEDS = {"Data": LmdbFeed, "AnnotatedData": LmdbFeed, "ImageData": ImageListFeed, "HDF5Data": Hdf5Feed}


def open_feed(layer: Layer) -> Feed:
    layer.require(layer.proto.type in _FEEDS, f"reads no data of its own; pass {list(layer.proto.top)} as inputs")
    for field in layer.proto.unknown_field:
        raise layer.error(f"cannot read data with {field.name}; pass {list(layer.proto.top)} as inputs", field.line)
    return _FEEDS[layer.proto.type](layer)


def probe_shapes(layer: Layer, declared: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes of the tops that the source's first example decides, at the declared batch size."""
    with suppress(CaffeError):  # a source that cannot be read is a fault only once a batch is due
        items = open_feed(layer).item_shapes()
        return {top: (shape[0], *item) for (top, shape), item in zip(declared.items(), items, strict=False)}
    return {}
