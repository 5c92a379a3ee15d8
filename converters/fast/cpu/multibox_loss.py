"""MultiBoxLoss with its matching in compiled code."""

from torch import Tensor

from converters.fast.cpu.kernels.matching import match_boxes
from converters.layers.multibox_loss import MultiBoxLoss


class NativeMultiBoxLoss(MultiBoxLoss):
    def match(self, boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return match_boxes(boxes, anchors, self.overlap_threshold)
