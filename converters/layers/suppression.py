"""Non-maximum suppression as a module, for the output layers of Faster R-CNN and YOLO, and its ONNX form."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from converters.layers.boxes import nms
from converters.layers.standard_operator import standard_operator


class Suppression(nn.Module):
    """Takes (N, K, 4) boxes and (N, K) scores, in which -inf rules a box out.

    Returns the image and the index of each box that is kept: up to `most` for each image, in falling order of score.
    """

    def __init__(self, threshold: float, most: int = 2**31) -> None:
        super().__init__()
        self.threshold, self.most = threshold, most

    def forward(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        kept = []
        for own_boxes, own_scores in zip(boxes, scores, strict=True):
            order = own_scores.argsort(descending=True, stable=True)[: int((own_scores > -math.inf).sum())]
            kept.append(order[nms(own_boxes[order], self.threshold)[: self.most]])
        return torch.cat([torch.full_like(indices, image) for image, indices in enumerate(kept)]), torch.cat(kept)


class OnnxSuppression(Suppression):
    def forward(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        limits = (torch.tensor([limit]) for limit in (self.most, float(self.threshold), -math.inf))
        like = torch.zeros(1, 3, dtype=torch.long)
        image, _, index = standard_operator("NonMaxSuppression", like, boxes, scores[:, None], *limits).unbind(1)
        return image, index


def with_onnx_suppression(module: Any) -> nn.Module:
    """The ONNX form of a module whose only Python loop is its `suppression`."""
    module.suppression = OnnxSuppression(module.suppression.threshold, module.suppression.most)
    return module
