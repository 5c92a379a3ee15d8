"""A run's preprocessing in torch functions, so that a trace holds it for images of every size."""

import math

import torch
from torch import Tensor, nn

from repro.detection.network import MIN_SIDE
from repro.preprocessing import SIMILAR, Preprocessing


def net_input(image: Tensor, steps: Preprocessing, zoom: float | None) -> tuple[Tensor, Tensor]:
    """Turn (H, W, 3) bytes into the net's input, as `Detector` does for a frame that it takes in one pass.

    Also returns the width and height that the input spans, padding included, in the image's pixels.
    """
    size = torch.tensor([image.shape[1], image.shape[0]])
    zooms = [zoom] if zoom else [1, *(known for *_, known in steps.trained.frames)] if steps.trained else [1]
    factor = steps.resize * (_double(zoom) if zoom else _trained_zoom(size, steps))
    x, halved = image.permute(2, 0, 1)[None].float(), size
    for times in range(math.ceil(-math.log2(steps.resize * min(zooms))) - 1):
        halved = torch.where(factor * 2**times < 0.5, (halved + 1) // 2, halved)
        x = _resized(x, halved)
    resized = torch.tensor(steps.size) if steps.size else (size.double() * factor).round().long().clamp(min=1)
    padded = (
        resized if steps.size else (resized.clamp(min=MIN_SIDE) + steps.multiple - 1) // steps.multiple * steps.multiple
    )
    x = (_resized(x, resized) - torch.tensor(steps.mean).float()[:, None, None]) * steps.scale
    right, bottom = (padded - resized).unbind(0)
    return nn.functional.pad(x, (0, right, 0, bottom)), size.float() * padded / resized  # type: ignore[arg-type]


def _double(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.double)


def _trained_zoom(size: Tensor, steps: Preprocessing) -> Tensor:
    """`Preprocessing.trained_zoom` without branches, and 1 for any other size."""
    zoom = _double(1)
    for *known, its_zoom in reversed(steps.trained.frames if steps.trained else ()):
        ratios = torch.maximum(size.double() / _double(known), _double(known) / size.double())
        zoom = torch.where((ratios < SIMILAR).sum(0) == 2, _double(its_zoom), zoom)
    return zoom


def _resized(x: Tensor, size: Tensor) -> Tensor:
    """OpenCV's bilinear resizing of bytes, to within a grey level."""
    return (nn.functional.interpolate(x, (size[1], size[0]), mode="bilinear") + 0.5).floor()
