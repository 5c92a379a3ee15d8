"""Caffe's fillers: the values of a blob that no weight file gives."""

import math

import torch
from torch import Tensor

from converters.errors import first_line
from converters.formats.schema import Message, enum_name, pb
from converters.layers.registry import Layer

FILLER_TYPES = ("constant", "uniform", "gaussian", "positive_unitball", "xavier", "msra", "bilinear")


def filler_or(message: Message, field: str, value: float) -> Message:
    """The filler that `message` sets, else a constant one."""
    return getattr(message, field) if message.HasField(field) else pb.FillerParameter(value=value)


def require_known(layer: Layer, filler: Message) -> None:
    layer.require(filler.type in FILLER_TYPES, f"unknown filler type {filler.type!r}; known: {', '.join(FILLER_TYPES)}")


def fill(layer: Layer, blob: Tensor, filler: Message) -> None:
    require_known(layer, filler)
    try:
        fill_values(blob.detach(), filler)
    except (ValueError, RuntimeError, TypeError, ArithmeticError) as error:
        raise layer.error(f"filler: {first_line(error)}") from None


def fill_values(blob: Tensor, filler: Message) -> None:
    match filler.type:
        case "constant":
            blob.fill_(filler.value)
        case "uniform":
            blob.uniform_(filler.min, filler.max)
        case "gaussian":
            blob.normal_(filler.mean, filler.std)
            if filler.sparse >= 0:
                blob.mul_(torch.empty_like(blob).bernoulli_(filler.sparse / len(blob)))
        case "positive_unitball":
            rows = blob.uniform_().view(len(blob), -1)
            rows.div_(rows.sum(1, keepdim=True))
        case "xavier":
            bound = math.sqrt(3 / _fan(blob, filler))
            blob.uniform_(-bound, bound)
        case "msra":
            blob.normal_(0, math.sqrt(2 / _fan(blob, filler)))
        case "bilinear":
            blob.copy_(_bilinear_kernel(blob))


def _fan(blob: Tensor, filler: Message) -> float:
    fan_in, fan_out = (blob.numel() / size for size in (*blob.shape, 1, 1)[:2])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[enum_name(filler, "variance_norm")]


def _bilinear_kernel(blob: Tensor) -> Tensor:
    if blob.ndim != 4 or blob.shape[2] != blob.shape[3]:
        raise ValueError("the bilinear filler needs a square 2-D kernel")
    factor = math.ceil(blob.shape[3] / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - (torch.arange(blob.shape[3]) / factor - centre).abs()
    return torch.outer(ramp, ramp)
