"""From an image file to a net's inputs, with an account of each step."""

import math
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.command.request import Request
from converters.errors import CaffeError
from converters.formats.blobs import read_mean
from converters.formats.files import locate, read_bytes
from converters.graph import Graph
from converters.layers.regions import IMAGE_INFO
from converters.layers.registry import Layer
from converters.limits import MAX_BINARY_BYTES

# Faster R-CNN's stock configuration, which its prototxts do not state.
_RCNN_MEAN, _RCNN_SHORT_SIDE, _RCNN_LONG_SIDE = (102.9801, 115.9465, 122.7717), 600, 1000


def prepare(graph: Graph, path: Path, request: Request) -> tuple[dict[str, Tensor], list[str]]:
    """Returns the inputs that follow from the image, for a batch of one, and lines that say what was done to it."""
    name = next((name for name, shape in graph.inputs.items() if len(shape) == 4 and shape[1] in (1, 3)), None)
    if name is None:
        raise CaffeError(f"{graph.path}: --image needs an input of shape (N, 1 or 3, H, W), not {dict(graph.inputs)}")
    layer = next(node.layer for node in graph.sources if name in node.tops)
    channels, *size = graph.inputs[name][1:]
    is_rcnn = IMAGE_INFO in graph.inputs
    image = _read_image(path, channels, request.rgb)
    height, width = image.shape[:2]
    mean, mean_source = _choose_mean(layer, request.mean, channels, is_rcnn)

    if is_rcnn and not request.input_shapes:
        zoom = min(_RCNN_SHORT_SIDE / min(height, width), _RCNN_LONG_SIDE / max(height, width))
        size = [max(round(side * zoom), 1) for side in (height, width)]
    resized = _size_before_crop(layer, size, mean)
    if mean.shape[:2] not in ((1, 1), resized):
        mean, mean_source = mean.mean((0, 1), keepdims=True), f"{mean_source}, averaged since it has another size"
    transform = layer.proto.transform_param
    scale = transform.scale if request.scale is None else request.scale
    if not math.isfinite(scale):
        raise CaffeError(f"--scale takes a number such as 0.017, not {scale}")
    pixels = (np.atleast_3d(cv2.resize(image, resized[::-1])) - mean) * np.float32(scale)
    top, left = ((whole - part) // 2 for whole, part in zip(resized, size, strict=True))
    inputs = {name: torch.from_numpy(pixels[top : top + size[0], left : left + size[1]]).permute(2, 0, 1)[None]}
    if is_rcnn:
        inputs[IMAGE_INFO] = torch.tensor([[*size, size[0] / height]])

    order = "grey" if channels == 1 else "RGB" if request.rgb else "BGR"
    crop = f" and cropped to the central {size[0]}x{size[1]}" * (list(resized) != size)
    values = ", ".join(f"{value:.6g}" for value in mean.flat) if mean.size <= 3 else "an image"
    scale_source = "--scale" if request.scale is not None else "the data layer" if transform.HasField("scale") else ""
    return inputs, [
        f"Image: {path}, {height}x{width}, resized to {resized[0]}x{resized[1]}{crop}, {order} from 0 to 255",
        f"Mean: {values}, from {mean_source}"
        if mean_source
        else "Mean: none, since the net states none; --mean gives one",
        f"Scale: {scale:.6g}, from {scale_source}" if scale_source else "Scale: 1; --scale gives another",
    ]


def _read_image(path: Path, channels: int, rgb: bool) -> np.ndarray:
    encoded = np.frombuffer(read_bytes(path, MAX_BINARY_BYTES), np.uint8)
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE) if encoded.size else None
    if image is None:
        raise CaffeError(f"{path}: not an image that OpenCV can read")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if rgb and channels == 3 else image


def _size_before_crop(layer: Layer, size: list[int], mean: np.ndarray) -> tuple[int, int]:
    """A data layer that crops reads larger images. Its own settings, or else its mean image, tell how large."""
    transform, listed = layer.proto.transform_param, layer.proto.image_data_param
    if transform.crop_size or transform.crop_h:
        stated = [(transform.resize_param.height, transform.resize_param.width), (listed.new_height, listed.new_width)]
        for height, width in (*stated, mean.shape[:2]):
            if height >= size[0] and width >= size[1]:
                return height, width
    return size[0], size[1]


def _choose_mean(layer: Layer, option: str | None, channels: int, is_rcnn: bool) -> tuple[np.ndarray, str]:
    """The mean as (H, W, C), which may be 1 x 1, and where it comes from."""
    transform = layer.proto.transform_param
    if option is not None:
        mean, source = (_read_mean(Path(option)), option) if Path(option).is_file() else (_numbers(option), "--mean")
    elif transform.mean_file:
        path = locate(transform.mean_file, layer.path.parent)
        if path is None:
            raise layer.error(f"mean_file {transform.mean_file!r} was not found; give the mean with --mean")
        mean, source = _read_mean(path), f"the data layer's {path}"
    elif transform.mean_value:
        mean, source = np.array(transform.mean_value), "the data layer"
    else:
        mean, source = (np.array(_RCNN_MEAN), "Faster R-CNN's configuration") if is_rcnn else (np.zeros(1), "")
    if len(mean) not in (1, channels):
        raise CaffeError(f"the mean from {source} has {len(mean)} channels, and the net's input has {channels}")
    return (mean.reshape(1, 1, -1) if mean.ndim == 1 else mean.transpose(1, 2, 0)).astype(np.float32), source


def _numbers(text: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(text.strip("()[] ").replace(",", " ").split(), float)
    except ValueError:
        raise CaffeError(f"--mean takes values such as 104,117,123, or a file that exists, not {text!r}") from None


def _read_mean(path: Path) -> np.ndarray:
    """A mean image as (C, H, W), or a value for each channel."""
    if path.suffix.lower() != ".npy":
        return read_mean(path)
    try:
        mean = np.load(path).astype(np.float32)
    except (ValueError, EOFError, OSError, AttributeError):
        raise CaffeError(f"{path}: not a NumPy array of numbers") from None
    mean = mean[0] if mean.ndim == 4 and len(mean) == 1 else mean
    if mean.ndim not in (1, 3):
        raise CaffeError(f"{path}: a mean has the shape (C, H, W) or (C,), not {mean.shape}")
    return mean
