"""`Detector`: from an image to boxes in its own pixels."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

import repro.families.ganet.layers  # noqa: F401  (registers GANet's layer types)
from converters import Net
from converters.formats import read_net
from repro.data.dataset import Detections, Sample
from repro.data.images import read_image
from repro.detection import tiling
from repro.detection.pipeline import parallel_map
from repro.errors import ReproError
from repro.machine import default_device
from repro.run_folder import Preprocessing, RunFolder

OUTPUT_LAYERS = ("DetectionOutput", "CornerVoting")
MIN_SIDE = 64  # a smaller image is padded to it, for a net that keeps the size
Image = TypeVar("Image", bound=np.ndarray | Path | str)


class Detector:
    """Call it with an image file, or an (H, W, 3) uint8 BGR array.

    `threshold` is the score from which a detection counts. `kappa` overrides that of GANet's corner voting.
    """

    def __init__(
        self,
        deploy: Path,
        weights: Path,
        preprocessing: Preprocessing,
        classes: Sequence[str],
        threshold: float = 0.5,
        kappa: int | None = None,
    ) -> None:
        definition = read_net(deploy)
        outputs = [layer for layer in definition.layer if layer.type in OUTPUT_LAYERS]
        if len(outputs) != 1:
            raise ReproError(f"{deploy}: a detector needs one DetectionOutput layer, and this has {len(outputs)}")
        if kappa is not None and outputs[0].type == "CornerVoting":
            settings = json.loads(outputs[0].python_param.param_str)
            outputs[0].python_param.param_str = json.dumps(settings | {"kappa": kappa})
        self.net = Net(deploy, weights, definition=definition).to(default_device())
        if missing := self.net.report.left_at_filler:
            raise ReproError(f"{weights}: has no weights for layer {missing[0]!r} of {deploy}")
        if len(self.net.inputs) != 1:
            raise ReproError(f"{deploy}: a deploy net has the image as its only input, not {list(self.net.inputs)}")
        (self.input,), self.tops = self.net.inputs, list(outputs[0].top)
        self.model = self.net.optimized()
        self.preprocessing, self.classes, self.threshold = preprocessing, tuple(classes), threshold

    @classmethod
    def load(cls, folder: Path | str, tile: bool = True, kappa: int | None = None) -> "Detector":
        """The detector of a run folder."""
        run = RunFolder(folder)
        info = run.read_info()
        if not run.finished:
            raise ReproError(f"{run.path}: its training has not ended; run the same command again to resume it")
        if info.preprocessing is None:
            raise ReproError(f"{run.path}: its net is not a detector, or its solver has no test net")
        preprocessing = info.preprocessing if tile else replace(info.preprocessing, frame=None)
        return cls(run.deploy, run.weights, preprocessing, info.classes, info.count_threshold, kappa)

    def __call__(self, image: np.ndarray | Path | str, threshold: float | None = None) -> Detections:
        """The detections that score above `threshold`, best first. Label n is `classes[n - 1]`."""
        rows = self.rows(image if isinstance(image, np.ndarray) else read_image(Path(image)))
        return as_detections(rows[rows[:, 5] > (self.threshold if threshold is None else threshold)])

    @property
    def frames_at_once(self) -> int:
        """All take turns at the interpreter, and for a net that keeps an image's size each may hold gigabytes."""
        return 1 if self.net.device.type != "cpu" else 4 if self.preprocessing.size else 2

    def stream(self, images: Iterable[Image]) -> Iterator[tuple[Image, Detections]]:
        """Each image with its detections, in order. Faster than a call for each: several are worked on at once."""
        return parallel_map(lambda image: (image, self(image)), images, self.frames_at_once)

    def detect_all(self, samples: Sequence[Sample]) -> list[Detections]:
        """Every detection of each sample, however low its score."""
        return list(map(as_detections, self.all_rows(samples)))

    def all_rows(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        return list(parallel_map(lambda sample: self.rows(sample.read()), samples, self.frames_at_once))

    def rows(self, image: np.ndarray) -> np.ndarray:
        """(K, 7): corners in pixels, label, score, and the number of reliable corners where the net votes."""
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ReproError(f"an image must be (H, W, 3) uint8 in BGR order, not {image.shape} {image.dtype}")
        steps, size = self.preprocessing, image.shape[1::-1]
        if steps.frame is None or (np.array(size) < tiling.TILE_FROM * np.array(steps.frame)).all():
            rows = self._forward(image, (0, 0) if steps.size else (MIN_SIDE, MIN_SIDE))
        else:
            places = tiling.tiles(size, steps.frame, steps.object_size)
            least = steps.frame if steps.size else (MIN_SIDE, MIN_SIDE)
            rows = tiling.merge(
                [self._forward(image[y.start : y.end, x.start : x.end], least) for x, y in places], places
            )
        rows[:, :4] = rows[:, :4].clip(0, size * 2)
        rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        return rows[np.argsort(-rows[:, 5], kind="stable")]

    def prepare(self, image: np.ndarray) -> Tensor:
        """The net's input for an image."""
        steps = self.preprocessing
        if steps.size or steps.resize != 1:
            image = cv2.resize(image, steps.size or [round(side * steps.resize) for side in image.shape[1::-1]])
        mean = np.tile(np.full(3, steps.mean, np.float32), image.shape[1])
        pixels = np.subtract(image.reshape(len(image), -1), mean).reshape(1, *image.shape)
        pixels *= steps.scale
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _forward(self, image: np.ndarray, least: Sequence[int]) -> np.ndarray:
        """`least` is the size that the image is first padded to, so that warping it keeps the trained scale."""
        right, bottom = np.maximum(np.array(least) - image.shape[1::-1], 0).tolist()
        if right or bottom:
            fill = np.resize(self.preprocessing.mean, 3).tolist()
            image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=fill)
        outputs = self.model(**{self.input: self.prepare(image)})
        found = outputs[self.tops[0]].reshape(-1, 7).cpu().numpy()
        found = found[found[:, 1] > 0]
        votes = outputs[self.tops[1]].cpu().numpy() if len(self.tops) > 1 else np.zeros(len(found))
        return np.column_stack([found[:, 3:] * (image.shape[1::-1] * 2), found[:, 1:3], votes]).astype(np.float32)


def as_detections(rows: np.ndarray) -> Detections:
    return Detections(rows[:, :4], rows[:, 4].astype(np.int64), rows[:, 5])


def as_vehicles(found: Detections) -> Detections:
    """With all classes merged, and an object that several of them found kept once."""
    rows = np.column_stack([found.boxes, np.ones_like(found.scores), found.scores]).astype(np.float32)
    return as_detections(tiling.without_doubles(rows))
