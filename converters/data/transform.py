"""What a data layer does to one image: distort, expand, sample, resize, crop, mirror, subtract the mean, scale."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.data.distortion import distort
from converters.data.windows import project, sample_window
from converters.formats import locate
from converters.formats.blobs import read_mean
from converters.formats.schema import enum_name, optional
from converters.layers.registry import Layer

NO_BOXES = np.zeros((0, 7), np.float32)
_INTERPOLATION = (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_WHOLE = np.array([0.0, 0, 1, 1])


class Transform:
    """Applies the transform_param and batch_samplers of a data layer to an image and its boxes.

    Images are (H, W, C); annotations are rows of class, instance, corners in 0..1 and difficult. With `exact`, each
    stage runs at full size and is followed by Caffe's JPEG round trip. Without, one resize replaces expanding,
    sampling and resizing, and the distortion runs on its result: the same geometry at a fraction of the cost.
    With `raw`, mean_value and scale are left for the caller to apply, so that the pixels stay bytes.
    """

    def __init__(self, layer: Layer, exact: bool = True, raw: bool = False) -> None:
        self.layer, self.param, self.raw = layer, layer.proto.transform_param, raw
        param = self.param
        self.mode = enum_name(param.resize_param, "resize_mode")
        layer.require(self.mode in ("WARP", "FIT_SMALL_SIZE"), "resize_mode supports WARP and FIT_SMALL_SIZE only")
        self.augments = layer.proto.type not in ("Data", "ImageData")  # these ignore distort_param and expand_param
        layer.require(not param.noise_param.ListFields(), "noise_param is not supported")
        self.size = (param.resize_param.width, param.resize_param.height) if param.HasField("resize_param") else None
        layer.require(self.size is None or min(self.size) > 0, "resize_param needs height and width")
        self.exact = exact or self.size is None or self.mode != "WARP"
        self.crop = (param.crop_h or param.crop_size, param.crop_w or param.crop_size)
        self.emit = optional(param, "emit_constraint")
        self.mean = np.array(param.mean_value or [0], np.float32)
        if param.mean_file:
            layer.require(not param.mean_value, "give mean_file or mean_value, not both")
            path = locate(param.mean_file, layer.path.parent)
            if path is None:
                raise layer.error(f"mean_file {param.mean_file!r} was not found")
            self.mean = read_mean(path).transpose(1, 2, 0)

    def __call__(
        self,
        image: np.ndarray,
        rows: np.ndarray,
        rng: np.random.Generator,
        encoded: bool = True,
        focus: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the net's input as (H, W, C), float32 unless `raw`, and the annotations in it.

        Caffe resizes encoded records only. With `focus`, the sample constraints consider only that row's box.
        """
        if encoded:
            image, rows = self._resample(image, rows, rng, focus)
        elif self.size and not all(self.crop):
            cause = "resize_param cannot resize a record that is not encoded; Caffe stops here too"
            self.layer.require(self.resized(image) == image.shape[1::-1], cause)
        height, width, channels = image.shape
        fitting = self.mean.shape in ((1,), (channels,), image.shape)
        self.layer.require(fitting, f"a mean of shape {self.mean.shape} does not fit images of shape {image.shape}")
        # As one long row, numpy subtracts several times faster than in runs of three.
        mean = np.tile(self.mean, width) if self.mean.shape == (channels,) else self.mean.reshape(len(self.mean), -1)
        as_bytes = self.raw and not self.param.mean_file
        pixels = image if as_bytes else (image.reshape(height, -1) - mean).reshape(image.shape)
        if all(self.crop):
            slack = np.array([height, width]) - self.crop
            self.layer.require(slack.min() >= 0, f"cannot crop {self.crop} from an image of {height} x {width}")
            top, left = rng.integers(slack + 1) if self.layer.phase == "TRAIN" else slack // 2
            bottom, right = top + self.crop[0], left + self.crop[1]
            pixels = pixels[top:bottom, left:right]
            rows = project(rows, np.array([left, top, right, bottom]) / [width, height, width, height], self.emit)
        else:
            rows = project(rows, _WHOLE, self.emit)
        if self.param.mirror and rng.random() < 0.5:
            pixels = cv2.flip(pixels, 1).reshape(pixels.shape)
            rows[:, [2, 4]] = 1 - rows[:, [4, 2]]
        return (pixels if self.raw or self.param.scale == 1 else pixels * np.float32(self.param.scale)), rows

    def _resample(
        self, image: np.ndarray, rows: np.ndarray, rng: np.random.Generator, focus: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        extent = np.array(image.shape[1::-1])
        canvas, offset, expand = extent, np.zeros(2, int), self.param.expand_param
        expanded = self.augments and self.param.HasField("expand_param")
        expanded = expanded and rng.random() < expand.prob and expand.max_expand_ratio > 1.01
        if expanded:
            canvas = (extent * rng.uniform(1, expand.max_expand_ratio)).astype(int)
            offset = (rng.random(2) * (canvas - extent)).astype(int)
            rows = project(rows, np.concatenate([-offset / extent, (canvas - offset) / extent]), None)
        samplers = self.layer.proto.annotated_data_param.batch_sampler
        window = sample_window(samplers, rows[:, 2:6] if focus is None else rows[focus : focus + 1, 2:6], rng)
        view = _WHOLE if window is None else window
        # The view in whole pixels of the image; it reaches beyond the image where that was expanded.
        start, span = (view[:2] * canvas).astype(int), np.maximum(((view[2:] - view[:2]) * canvas).astype(int), 1)
        interpolation = _INTERPOLATION[
            int(rng.choice(list(self.param.resize_param.interp_mode) or [1])) - 1
        ]  # Caffe counts from 1
        distorted = self.augments and self.param.HasField("distort_param")

        if not self.exact and self.size:
            rows = project(rows, np.concatenate([start / canvas, (start + span) / canvas]), self.emit)
            out, part = self._render(image, start - offset, span, np.array(self.size), interpolation)
            if distorted and part.size:
                part[:] = distort(part, self.param.distort_param, rng)
            return out, rows
        if distorted:
            image = _jpeg_round_trip(distort(image, self.param.distort_param, rng))
        if expanded:
            image = _jpeg_round_trip(self._render(image, -offset, canvas, canvas, cv2.INTER_NEAREST)[0])
        if window is not None:
            image = _jpeg_round_trip(image[start[1] : start[1] + span[1], start[0] : start[0] + span[0]])
            rows = project(rows, window, self.emit)
        if self.size:
            image = np.atleast_3d(cv2.resize(image, self.resized(image), interpolation=interpolation))
        return image, rows

    def resized(self, image: np.ndarray) -> tuple[int, int]:
        """The (width, height) that resize_param gives the image. FIT_SMALL_SIZE keeps its aspect ratio."""
        width, height = self.param.resize_param.width, self.param.resize_param.height
        aspect = np.float32(image.shape[1]) / image.shape[0]  # Caffe's float32 decides where the size rounds down
        if self.mode == "WARP":
            return width, height
        return (width, int(width / aspect)) if aspect < np.float32(width) / height else (int(aspect * height), height)

    def _render(
        self, image: np.ndarray, start: np.ndarray, span: np.ndarray, size: np.ndarray, interpolation: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Resize a region to `size`, padding it with the mean outside the image. Also returns the unpadded part."""
        visible = np.stack([start, start + span]).clip(0, image.shape[1::-1])
        (x1, y1), (x2, y2) = visible
        (left, top), (right, bottom) = ((visible - start) * size / span).round().astype(int).clip(0, size)
        out = np.empty((size[1], size[0], image.shape[2]), np.uint8)
        part = out[top:bottom, left:right]
        if part.shape != out.shape:
            out[0] = self.mean.reshape(-1, self.mean.shape[-1]).mean(0).round()
            out[1:] = out[0]
        if part.size:
            part[:] = np.atleast_3d(cv2.resize(image[y1:y2, x1:x2], part.shape[1::-1], interpolation=interpolation))
        return out, part


def _jpeg_round_trip(image: np.ndarray) -> np.ndarray:
    return np.atleast_3d(np.asarray(cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_UNCHANGED)))


def image_blob(images: Sequence[np.ndarray]) -> Tensor:
    """Stack (H, W, C) images as one (N, C, H, W) blob."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def label_blob(annotations: Sequence[np.ndarray]) -> Tensor:
    """Each image's annotation rows as Caffe's (1, 1, boxes, 8) blob, which is one row of -1 if there are none."""
    rows = np.concatenate([np.insert(rows, 0, image, axis=1) for image, rows in enumerate(annotations)])
    return torch.from_numpy(rows if len(rows) else np.full((1, 8), -1)).float()[None, None]
