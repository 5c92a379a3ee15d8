"""A run's preprocessing in torch functions, so that a trace holds it for images of every size."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from repro.detection.network import MIN_SIDE
from repro.preprocessing import SIMILAR, Preprocessing

_ONE = 2048  # in the fixed-point weights of OpenCV's resizing


def net_input(image: Tensor, steps: Preprocessing, zoom: float | None) -> tuple[Tensor, Tensor]:
    """Turn (H, W, 3) bytes into the net's input, as `Detector` does for a frame that it takes in one pass.

    Also returns the width and height that the input spans, padding included, in the image's pixels.
    """
    size = torch.tensor([image.shape[1], image.shape[0]])
    zooms = [zoom] if zoom else [1, *(known for *_, known in steps.trained.frames)] if steps.trained else [1]
    factor = steps.resize * (_double(zoom) if zoom else _usual_zoom(size, steps))
    x, halved = image, size
    for times in range(math.ceil(-math.log2(steps.resize * min(zooms))) - 1):
        halved = torch.where(factor * 2**times < 0.5, (halved + 1) // 2, halved)
        x = _resized(x, halved).to(torch.uint8)
    resized = torch.tensor(steps.size) if steps.size else (size.double() * factor).round().long().clamp(min=1)
    padded = (
        resized if steps.size else (resized.clamp(min=MIN_SIDE) + steps.multiple - 1) // steps.multiple * steps.multiple
    )
    x = (_resized(x, resized).permute(2, 0, 1)[None] - torch.tensor(steps.mean).float()[:, None, None]) * steps.scale
    right, bottom = (padded - resized).unbind(0)
    return nn.functional.pad(x, (0, right, 0, bottom)), size.float() * padded / resized  # type: ignore[arg-type]


def _double(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.double)


def _usual_zoom(size: Tensor, steps: Preprocessing) -> Tensor:
    """`Preprocessing.usual_zoom` without branches."""
    zoom = _double(1)
    for *known, its_zoom in reversed(steps.trained.frames if steps.trained else ()):
        ratios = torch.maximum(size.double() / _double(known), _double(known) / size.double())
        zoom = torch.where((ratios < SIMILAR).sum(0) == 2, _double(its_zoom), zoom)
    return zoom


def _resized(image: Tensor, size: Tensor) -> Tensor:
    """Resize (H, W, 3) bytes bilinearly, to whole numbers in float32.

    It rounds where OpenCV does. ONNX's Resize is a grey level off in many pixels, and that is enough to change a count.
    """
    # As long rows, the arithmetic is several times faster than in runs of three.
    columns = [(x, weight[:, None].expand(-1, 3).flatten()) for x, weight in _neighbours(image.shape[1], size[0])]
    terms = []
    for y, row_weight in _neighbours(image.shape[0], size[1]):
        left, right = (image[y][:, x].flatten(1).float() * (weight / 16) for x, weight in columns)
        terms.append(((left + right).floor() * (row_weight[:, None] / 2**16)).floor())
    return ((terms[0] + terms[1] + 2) * 0.25).floor().reshape(size[1], size[0], 3)  # type: ignore[call-overload]


def _neighbours(before: Any, after: Any) -> list[tuple[Tensor, Tensor]]:
    """For each of `after` new pixels, the old one on either side of it, with its weight. Lengths may be traced."""
    length = torch.as_tensor(before)
    position = ((torch.arange(after).double() + 0.5) * (length.double() / after) - 0.5).float()
    first = position.floor()
    sides = ((first, 1 - (position - first)), (first + 1, position - first))
    return [(index.long().clamp(min=0).minimum(length - 1), (share * _ONE).round()) for index, share in sides]
