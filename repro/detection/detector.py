"""`Detector`: from an image to boxes in its own pixels."""

import copy
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from converters import Net, choose_device
from repro.data.dataset import Detections, Sample
from repro.data.images import image_size, images_at_once, read_image
from repro.detection import tiling
from repro.detection.network import Network, input_blob, padded_size
from repro.detection.pipeline import parallel_map
from repro.detection.zoom import Look, ZoomFinder
from repro.detection.zoom_following import Size, Turn, ZoomsUsed, thumbnail, turns
from repro.errors import ReproError
from repro.families import Found
from repro.machine import Compute
from repro.preprocessing import TILE, Preprocessing, halved
from repro.run_folder import RunFolder, find_run

Image = TypeVar("Image", bound=np.ndarray | Path | str)
T = TypeVar("T")
R = TypeVar("R")
Find = Callable[[np.ndarray | Path | str], Found]
MAX_ZOOM = 32
_MAX_WHOLE_SIDE = 2048
_PROBED_PIXELS = 4 * TILE**2  # that the search for a zoom may look at for each zoom, however small the frame


class Detector:
    """Call it with an image file, or an (H, W, 3) uint8 BGR array.

    `threshold` is the score above which a detection counts. `zoom` is None, for finding it from the content, or a
    number: 2 for footage whose objects look half as large as in the training frames.
    """

    def __init__(
        self,
        deploy: Path,
        weights: Path,
        preprocessing: Preprocessing,
        classes: Sequence[str],
        threshold: float = 0.5,
        ours: bool = True,
        compute: Compute | None = None,
    ) -> None:
        self.network = Network(deploy, weights, ours, compute or Compute())
        self.preprocessing, self.classes, self.threshold = preprocessing, tuple(classes), threshold
        self.zoom, self.seeks_zoom, self.zooms_used = None, True, ZoomsUsed()
        self._counting, self._large = threading.Lock(), threading.Lock()
        self._sure = threshold  # the search for a zoom keeps to this, whatever `threshold` becomes

    @property
    def zoom(self) -> float | None:
        return self._zoom

    @zoom.setter
    def zoom(self, zoom: float | None) -> None:
        if zoom is not None and not 1 / MAX_ZOOM <= zoom <= MAX_ZOOM:
            raise ReproError(f"the zoom must be from 1/{MAX_ZOOM} to {MAX_ZOOM}, such as 0.5, and not {zoom}")
        self._zoom = zoom

    @classmethod
    def load(
        cls,
        folder: Path | str,
        tile: bool = True,
        zoom: float | None = None,
        device: str | torch.device = "auto",
        exact: bool = False,
    ) -> "Detector":
        """The detector of a run folder, on "cpu", "cuda" or "cuda:N". `exact` turns the tuned path off."""
        compute = Compute(choose_device(device), exact)
        run = RunFolder(find_run(folder))
        info = run.read_detector_info()
        assert info.preprocessing
        preprocessing = info.preprocessing if tile else info.preprocessing.with_tile(None)
        detector = cls(
            run.deploy, run.weights, preprocessing, info.classes, info.count_threshold, bool(info.recipe), compute
        )
        detector.zoom = zoom
        return detector

    @property
    def net(self) -> Net:
        return self.network.net

    def __call__(self, image: np.ndarray | Path | str, threshold: float | None = None) -> Detections:
        """The detections that score above `threshold`, best first. Label n is `classes[n - 1]`."""
        # The net's caps are lifted as far as the threshold needs. A copy leaves other threads their own.
        detector = copy.copy(self)
        detector.threshold = self.threshold if threshold is None else threshold
        return detector.counted(detector._in_turn(lambda item, find: find(item), (image, next(turns()))))

    @property
    def frames_at_once(self) -> int:
        """More would only wait for each other: Python runs one thread at a time between the net's layers."""
        return 4 if self.net.device.type == "cpu" else 1

    def stream(self, images: Iterable[Image]) -> Iterator[tuple[Image, Detections]]:
        """Each image with its detections, in order.

        It is faster than a call for each: several images are worked on at once, and each starts from the zoom of
        those before it.
        """
        return self.map(lambda image, find: (image, self.counted(find(image))), images, self.frames_at_once)

    def map(self, work: Callable[[T, Find], R], items: Iterable[T], at_once: int) -> Iterator[R]:
        """Call `work(item, find)` for the items of one source, `at_once` at a time. `find` takes the item's image."""
        at_once = min(at_once, len(items)) if isinstance(items, Sized) else at_once
        return parallel_map(partial(self._in_turn, work), zip(items, turns(), strict=False), at_once)

    def detect_all(self, samples: Sequence[Sample]) -> list[Detections]:
        """Every detection of each sample, however low its score."""
        return [self.voted(found).detections() for found in self.find_all(samples)]

    def find_all(self, samples: Sequence[Sample]) -> list[Found]:
        """Like `detect_all`, with each detection's votes and however few they are."""
        at_once = images_at_once((sample.size for sample in samples), self.frames_at_once)
        return list(self.map(lambda sample, find: find(sample.read()), samples, at_once))

    def voted(self, found: Found) -> Found:
        """The detections with as many votes as the net asks for."""
        return found[found.votes >= (self.network.output.min_votes or 0)]

    def counted(self, found: Found) -> Detections:
        """The detections with enough votes and a score above the threshold."""
        return self.voted(found[found.scores > self.threshold]).detections()

    def _in_turn(self, work: Callable[[T, Find], R], job: tuple[T, Turn]) -> R:
        """Do one item's work, starting from the zoom of earlier frames and passing its own on to later ones."""
        (item, turn), steps = job, self.preprocessing
        seen: tuple[Size, Look, np.ndarray] | None = None

        def find(source: np.ndarray | Path | str) -> Found:
            nonlocal seen
            size = _checked_size(source)
            seeks = steps.trained and steps.trained.learned and self.seeks_zoom and not self.zoom
            history = turn.history(steps, size) if seeks else None
            # Of images as large as an orthomosaic, only one is decoded at a time.
            with self._large if images_at_once([size], 2) == 1 else nullcontext():
                image = source if isinstance(source, np.ndarray) else read_image(Path(source))
                if history and steps.trained:
                    votes = self.network.output.min_votes or 0
                    finder = ZoomFinder(partial(self._at_zoom, image), size, steps, steps.trained, self._sure, votes)
                    look = finder.best(history.plan(picture := thumbnail(image)))
                    seen, zoom, found = (size, look, picture), look.zoom, look.found
                else:
                    zoom = self.zoom or steps.usual_zoom(size)
                    found, _ = self._at_zoom(image, zoom)
            with self._counting:
                self.zooms_used[size, zoom] += 1
            return found

        try:
            return work(item, find)
        finally:
            turn.finish(steps, seen)

    def _at_zoom(self, image: np.ndarray, zoom: float, sampled: bool = False) -> tuple[Found, bool]:
        """All that the net finds, best first, and whether it saw the whole image: if `sampled`, it may skip tiles."""
        steps, size = self.preprocessing, image.shape[1::-1]
        if sampled and not steps.frame:
            steps = steps.with_tile((round(TILE / steps.resize),) * 2)
        window, factors = steps.window(size, zoom).round().astype(int).clip(2), steps.factors(size, zoom)
        places = every = tiling.tiles(size, window.tolist(), round(steps.object_size / zoom), shrink=not steps.size)
        if sampled:  # at most as many pixels as the whole frame has at zoom 1, in tiles from all over it
            pixels = max(_PROBED_PIXELS, (steps.factors(size, 1) * size).prod())
            count = math.ceil(pixels / (window * factors).prod())
            places = [every[index] for index in np.random.default_rng(0).permutation(len(every))[:count]]
        by_tile = []
        for x, y in places:
            tile = image[y.start : y.end, x.start : x.end]
            resized = (factors * tile.shape[1::-1]).round().astype(int).clip(1, steps.size).tolist()
            found = self.network(halved(tile, steps.resize * zoom)[0], resized, steps, self.threshold)
            boxes = found.boxes * (tile.shape[1::-1] * 2) + [x.start, y.start] * 2
            by_tile.append(replace(found, boxes=boxes.astype(np.float32)))
        found = tiling.merge(by_tile, places)
        np.clip(found.boxes, 0, np.array(size * 2, np.float32), out=found.boxes)
        whole = len(places) == len(every) and steps is self.preprocessing
        # A net that was trained on fewer classes than it has outputs for names only those.
        named = found.labels <= len(self.classes)
        return found[named & (found.boxes[:, 2:] > found.boxes[:, :2]).all(1)].best_first(), whole

    def prepare(self, image: np.ndarray) -> Tensor:
        """The whole image as one input of the net, stretched to a size that the net takes."""
        steps, size = self.preprocessing, np.array(image.shape[1::-1])
        factor = min(steps.resize * (self.zoom or steps.usual_zoom(size.tolist())), _MAX_WHOLE_SIDE / size.max())
        return input_blob(image, padded_size((size * factor).round().astype(int).tolist(), steps), steps)


def _checked_size(source: np.ndarray | Path | str) -> Size:
    """The image's width and height, without decoding a file."""
    if not isinstance(source, np.ndarray):
        return image_size(Path(source))
    if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
        raise ReproError(f"an image must be (H, W, 3) uint8 BGR, not {source.shape} {source.dtype}")
    return source.shape[1], source.shape[0]


def as_vehicles(found: Detections) -> Detections:
    """The detections with all classes merged. An object that several classes found is kept once."""
    ones = np.ones(len(found.scores), np.int64)
    return tiling.without_duplicates(Found(found.boxes, ones, found.scores, ones)).detections()
