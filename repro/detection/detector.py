"""`Detector`: from an image to boxes in its own pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import Tensor

from converters import Net
from repro.data.dataset import Detections, Sample
from repro.data.images import images_at_once, read_image
from repro.detection import tiling
from repro.detection.network import Network, input_blob, padded_size
from repro.detection.pipeline import parallel_map
from repro.errors import ReproError
from repro.families import Found
from repro.preprocessing import Preprocessing, halved
from repro.run_folder import RunFolder

Image = TypeVar("Image", bound=np.ndarray | Path | str)
_MAX_WHOLE_SIDE = 2048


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
    ) -> None:
        self.network = Network(deploy, weights, ours)
        self.preprocessing, self.classes, self.threshold = preprocessing, tuple(classes), threshold
        self.zoom: float | None = None

    @classmethod
    def load(cls, folder: Path | str, tile: bool = True, zoom: float | None = None) -> "Detector":
        """The detector of a run folder."""
        run = RunFolder(folder)
        info = run.read_info()
        if not run.finished:
            raise ReproError(f"{run.path}: its training has not ended; run the same command again to resume it")
        if info.preprocessing is None:
            raise ReproError(f"{run.path}: its net is not a detector, or its solver has no test net")
        preprocessing = info.preprocessing if tile else replace(info.preprocessing, frame=None)
        detector = cls(run.deploy, run.weights, preprocessing, info.classes, info.count_threshold, bool(info.recipe))
        detector.zoom = zoom
        return detector

    @property
    def net(self) -> Net:
        return self.network.net

    def __call__(self, image: np.ndarray | Path | str, threshold: float | None = None) -> Detections:
        """The detections that score above `threshold`, best first. Label n is `classes[n - 1]`."""
        threshold = self.threshold if threshold is None else threshold
        found = self.voted(self.find(image if isinstance(image, np.ndarray) else read_image(Path(image))))
        return found[found.scores > threshold].detections()

    @property
    def frames_at_once(self) -> int:
        """More would only wait for each other: Python runs one thread at a time between the net's layers."""
        return 4 if self.net.device.type == "cpu" else 1

    def stream(self, images: Iterable[Image]) -> Iterator[tuple[Image, Detections]]:
        """Each image with its detections, in order. Faster than a call for each: several are worked on at once."""
        return parallel_map(lambda image: (image, self(image)), images, self.frames_at_once)

    def detect_all(self, samples: Sequence[Sample]) -> list[Detections]:
        """Every detection of each sample, however low its score."""
        return [self.voted(found).detections() for found in self.find_all(samples)]

    def find_all(self, samples: Sequence[Sample]) -> list[Found]:
        """Like `detect_all`, with each detection's votes and however few they are."""
        at_once = images_at_once((sample.size for sample in samples), self.frames_at_once)
        return list(parallel_map(lambda sample: self.find(sample.read()), samples, at_once))

    def voted(self, found: Found) -> Found:
        """The detections with as many votes as the net asks for."""
        return found[found.votes >= (self.network.output.min_votes or 0)]

    def find(self, image: np.ndarray) -> Found:
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ReproError(f"an image must be (H, W, 3) uint8 in BGR order, not {image.shape} {image.dtype}")
        return self.find_at(image, self.zoom or self.preprocessing.trained_zoom(image.shape[1::-1]) or 1)

    def find_at(self, image: np.ndarray, zoom: float) -> Found:
        """All that the net finds at one zoom, best first, in as many tiles as that takes."""
        steps, size = self.preprocessing, image.shape[1::-1]
        window, factors = steps.window(size, zoom).round().astype(int).clip(2), steps.factors(size, zoom)
        places = tiling.tiles(size, window.tolist(), round(steps.object_size / zoom), shrink=not steps.size)
        by_tile = []
        for x, y in places:
            tile = image[y.start : y.end, x.start : x.end]
            resized = (factors * tile.shape[1::-1]).round().astype(int).clip(1, steps.size).tolist()
            found = self.network(halved(tile, steps.resize * zoom)[0], resized, steps, self.threshold)
            boxes = found.boxes * (tile.shape[1::-1] * 2) + [x.start, y.start] * 2
            by_tile.append(replace(found, boxes=boxes.astype(np.float32)))
        found = tiling.merge(by_tile, places)
        np.clip(found.boxes, 0, np.array(size * 2, np.float32), out=found.boxes)
        # A net that was trained on fewer classes than it has outputs for names only those.
        named = found.labels <= len(self.classes)
        return found[named & (found.boxes[:, 2:] > found.boxes[:, :2]).all(1)].best_first()

    def prepare(self, image: np.ndarray) -> Tensor:
        """The whole image as one input of the net, stretched to a size that the net takes."""
        steps, size = self.preprocessing, np.array(image.shape[1::-1])
        factor = min(steps.resize * (self.zoom or steps.trained_zoom(size.tolist()) or 1), _MAX_WHOLE_SIDE / size.max())
        return input_blob(image, padded_size((size * factor).round().astype(int).tolist(), steps), steps)


def as_vehicles(found: Detections) -> Detections:
    """The detections with all classes merged. An object that several classes found is kept once."""
    ones = np.ones(len(found.scores), np.int64)
    return tiling.without_duplicates(Found(found.boxes, ones, found.scores, ones)).detections()
