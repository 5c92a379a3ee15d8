"""Non-maximum suppression as a module, for the output layers of Faster R-CNN and YOLO, and its ONNX form."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from converters.layers.boxes import nms
from converters.layers.onnx_operator import standard_operator


class Suppression(nn.Module):
    """Takes (N, K, 4) boxes and (N, K) scores, and returns the image and the index of each box that is kept.

    Only boxes that score above `floor` take part, and each image keeps up to `most`. They are taken in falling order
    of score, or as they come if not `ranked`.
    """

    def __init__(self, threshold: float, most: int = 2**31, floor: float = -math.inf, ranked: bool = True) -> None:
        super().__init__()
        self.threshold, self.most, self.floor, self.ranked = threshold, most, floor, ranked

    def priorities(self, scores: Tensor) -> Tensor:
        return torch.where(scores > self.floor, scores if self.ranked else torch.zeros_like(scores), -math.inf)

    def forward(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        kept = []
        for own_boxes, own_scores in zip(boxes, self.priorities(scores), strict=True):
            order = own_scores.argsort(descending=True, stable=True)[: int((own_scores > -math.inf).sum())]
            kept.append(order[nms(own_boxes[order], self.threshold)[: self.most]])
        return torch.cat([torch.full_like(indices, image) for image, indices in enumerate(kept)]), torch.cat(kept)


class OnnxSuppression(Suppression):
    def forward(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        limits = (torch.tensor([limit]) for limit in (self.most, float(self.threshold), -math.inf))
        like, priorities = torch.zeros(1, 3, dtype=torch.long), self.priorities(scores)[:, None]
        image, _, index = standard_operator("NonMaxSuppression", like, boxes, priorities, *limits).unbind(1)
        return image, index


def with_onnx_suppression(module: Any) -> nn.Module:
    """The ONNX form of a module whose only Python loop is its `suppression`."""
    own = module.suppression
    module.suppression = OnnxSuppression(own.threshold, own.most, own.floor, own.ranked)
    return module
