"""The blobs in which SSD's layers list boxes, one box a row, with names for their columns."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class DetectionRows(NamedTuple):
    """The columns of DetectionOutput's (1, 1, K, 7) blob. Each has K floats, and `boxes` is (K, 4)."""

    image: Tensor  # the index in the batch
    label: Tensor  # -1 in the placeholder rows of a batch without detections
    score: Tensor
    boxes: Tensor  # xmin, ymin, xmax, ymax as fractions of the image's size

    @classmethod
    def of(cls, blob: Tensor) -> "DetectionRows":
        rows = blob.reshape(-1, 7)
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:])

    def stack(self) -> Tensor:
        return torch.cat([torch.stack([self.image, self.label, self.score], 1), self.boxes], 1)


def or_placeholders(rows: Tensor, images: int) -> Tensor:
    """Turn (K, 7) rows into the blob. If there are none, each image gets a row of its index and six times -1."""
    placeholders = nn.functional.pad(torch.arange(images, device=rows.device)[:, None].to(rows.dtype), (0, 6), value=-1)
    return torch.cat([rows, placeholders[: images * (rows.shape[0] == 0)]])[None, None]


class LabelRows(NamedTuple):
    """The columns of AnnotatedData's (1, 1, G, 8) blob of true boxes. Each has G floats, and `boxes` is (G, 4)."""

    image: Tensor  # the index in the batch; -1 in the placeholder row of a batch without boxes
    label: Tensor
    instance: Tensor
    boxes: Tensor  # as in DetectionRows
    difficult: Tensor

    @classmethod
    def of(cls, blob: Tensor) -> "LabelRows":
        rows = blob.reshape(-1, 8)
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:7], rows[:, 7])

    def select(self, rows: Tensor) -> "LabelRows":
        return LabelRows(*(column[rows] for column in self))
