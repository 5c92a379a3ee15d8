"""Orthomosaics cut into frame-sized training images, since decoding a whole one for every crop would take seconds."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from repro.data.dataset import Dataset, Sample

LARGE_PIXELS = 50_000_000  # more than a drone's photographs have
_SCRATCH_PREFIX = "uav-repro-pieces-"
_LEAST_SIDE = 512
_BOXES_ACROSS = 32  # a piece is as wide as this many boxes of the median size, like a usual frame


def with_large_images_cut(dataset: Dataset) -> Dataset:
    """Replace each large training image by pieces of one size, which keep its id and file. Test images stay whole."""
    large = [sample for sample in dataset.train if _is_large(sample)]
    if not large:
        return dataset
    lengths = np.concatenate([(sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) for sample in large])
    side = max(_LEAST_SIDE, _BOXES_ACROSS * np.median(lengths), 2 * lengths.max()) if len(lengths) else _LEAST_SIDE
    scratch = _Scratch()
    pieces = [_pieces(sample, int(side), scratch) if _is_large(sample) else [sample] for sample in dataset.train]
    return replace(dataset, train=[piece for part in pieces for piece in part])


def _is_large(sample: Sample) -> bool:
    return sample.size[0] * sample.size[1] > LARGE_PIXELS


def _pieces(sample: Sample, side: int, scratch: "_Scratch") -> list[Sample]:
    """Cover the image with pieces. Most of a map is empty, so no more pieces without boxes are kept than with."""
    size = min(side, sample.size[0]), min(side, sample.size[1])
    starts = [
        np.linspace(0, whole - part, -(-whole // part)).round().astype(int).tolist()
        for whole, part in zip(sample.size, size, strict=True)
    ]
    pieces = {(left, top): _piece(sample, left, top, size) for top, left in product(starts[1], starts[0])}
    empty = [corner for corner, piece in pieces.items() if not len(piece.boxes)]
    for index in np.random.RandomState(0).permutation(len(empty))[max(len(pieces) - len(empty), 4) :]:
        del pieces[empty[index]]
    store = _Store(sample, list(pieces), size, scratch)
    return [replace(piece, read=partial(store.read, index)) for index, piece in enumerate(pieces.values())]


def _piece(sample: Sample, left: int, top: int, size: tuple[int, int]) -> Sample:
    """Keep the boxes that lie at least half inside the piece. Smaller parts of boxes become ignored regions."""
    offset, limit = np.array([left, top] * 2, np.float32), np.array(size * 2, np.float32)
    boxes, regions = (sample.boxes - offset).clip(0, limit), (sample.ignore - offset).clip(0, limit)
    kept = 2 * _areas(boxes) >= _areas(sample.boxes)
    regions = np.vstack([regions, boxes[~kept]])
    return replace(
        sample,
        size=size,
        boxes=boxes[kept],
        labels=sample.labels[kept],
        difficult=sample.difficult[kept],
        ignore=regions[_areas(regions) > 0],
    )


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


class _Scratch:
    """A temporary folder that lives as long as this object. A copy in a worker process uses it without owning it."""

    def __init__(self) -> None:
        # A process that is killed cannot remove its folder, but the system frees its lock.
        for lock in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/owner"):
            with suppress(Timeout, OSError):
                with FileLock(lock, blocking=False):
                    pass
                shutil.rmtree(lock.parent)
        self.path, self.files = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX)), 0
        owner = FileLock(self.path / "owner", thread_local=False)
        owner.acquire()
        weakref.finalize(self, _remove, self.path, owner)

    def new_file(self) -> Path:
        self.files += 1
        return self.path / str(self.files)


def _remove(folder: Path, owner: BaseFileLock) -> None:
    owner.release()
    shutil.rmtree(folder, ignore_errors=True)


class _Store:
    """Holds the pixels of one image's pieces in a temporary file. The image is decoded when a piece is first read."""

    def __init__(
        self, sample: Sample, corners: Sequence[tuple[int, int]], size: tuple[int, int], scratch: _Scratch
    ) -> None:
        self.sample, self.corners, self.size, self.scratch = sample, corners, size, scratch
        self.file = scratch.new_file()

    def read(self, index: int) -> np.ndarray:
        width, height = self.size
        if not self.file.exists():
            with FileLock(self.scratch.path / "decoding"):  # all threads and workers hold one large image at a time
                if not self.file.exists():
                    self._fill()
        length = height * width * 3
        return np.fromfile(self.file, np.uint8, length, offset=index * length).reshape(height, width, 3)

    def _fill(self) -> None:
        (width, height), image, unfinished = self.size, self.sample.read(), self.file.with_suffix(".partial")
        with unfinished.open("wb") as file:
            for left, top in self.corners:
                file.write(image[top : top + height, left : left + width].tobytes())
        unfinished.replace(self.file)
