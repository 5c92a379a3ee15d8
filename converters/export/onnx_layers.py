"""Stand-ins for the few modules whose Python a trace cannot follow. All other layers reach ONNX as they are."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from converters.graph.node import Node
from converters.layers.arithmetic import ArgMax
from converters.layers.boxes import pairwise_iou
from converters.layers.detection_output import DetectionOutput
from converters.layers.normalization import BatchNorm
from converters.layers.pooling import Pooling
from converters.layers.resampling import ROIPooling

_UNTRACEABLE_TYPES = ("MultiBoxLoss", "DetectionEvaluate")
_MAX_UNROLLED = 100


class StandardOperator(torch.autograd.Function):
    """Records one ONNX operator. The trace goes on with `placeholder`, whose values do not matter."""

    @staticmethod
    def forward(ctx: Any, name: str, attributes: dict[str, Any], placeholder: Tensor, *inputs: Tensor) -> Tensor:
        return placeholder.clone()

    @staticmethod
    def symbolic(graph: Any, name: str, attributes: dict[str, Any], placeholder: Any, *inputs: Any) -> Any:
        result = graph.op(name, *inputs, **attributes)
        return result.setType(placeholder.type().with_sizes([None] * placeholder.type().dim()))


class OnnxDetectionOutput(nn.Module):
    """The layer's own decoding, then its selection as whole-batch operators around NonMaxSuppression."""

    def __init__(self, layer: DetectionOutput) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *bottoms: Tensor) -> Tensor:
        layer = self.layer
        boxes, scores = layer.decode(*bottoms)
        images, priors = scores.shape[0], int(scores.shape[1])
        labels = torch.tensor([label for label in range(layer.classes) if label != layer.background])
        count = priors if layer.top_k is None else min(layer.top_k, priors)
        scores, order = scores.index_select(2, labels).transpose(1, 2).topk(count)  # (N, labels, count)
        first_box = (torch.arange(images)[:, None, None] * priors + order) * boxes.shape[2]
        boxes = boxes.reshape(-1, 4)[first_box + labels[:, None] % int(boxes.shape[2])]
        kept = self.survivors(boxes.reshape(-1, count, 4), scores.reshape(-1, 1, count)).reshape(images, -1)
        scores, boxes = scores.reshape(images, -1), boxes.reshape(-1, 4)
        if layer.keep_top_k is not None and layer.keep_top_k < count * len(labels):
            best = scores.masked_fill(kept == 0, -math.inf).topk(layer.keep_top_k).indices
            kept = kept * torch.zeros_like(kept).scatter(1, best, torch.ones_like(best))
        found = kept.reshape(-1).nonzero()[:, 0]
        ids = torch.stack([found // (count * len(labels)), labels[found // count % len(labels)]], 1)
        rows = torch.cat([ids.float(), scores.reshape(-1, 1)[found], boxes[found]], 1)
        # A batch without detections gets a row of -1 for each image.
        empty = torch.cat([torch.arange(images).float()[:, None], -torch.ones(images, 6)], 1)
        return torch.cat([rows, empty[: images * (kept.sum() == 0).long()]])[None, None]

    def survivors(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """1 for each box that suppression keeps, as one flat list."""
        # ONNX would turn an inside-out box round; in Caffe it overlaps nothing.
        boxes = torch.cat([boxes[..., :2], torch.maximum(boxes[..., :2], boxes[..., 2:])], -1)
        count, thresholds = int(scores.shape[2]), _falling_thresholds(self.layer)
        kept = torch.zeros_like(scores[:, 0], dtype=torch.bool)
        waiting, overlap = scores[:, 0] > self.layer.confidence_threshold, torch.zeros_like(scores[:, 0])
        # While eta lowers the threshold, boxes are kept one at a time. The operator takes over at the last value.
        for threshold in thresholds[1:]:
            first = waiting.float().argmax(1, keepdim=True)
            kept = kept | (waiting & (torch.arange(count) == first))
            chosen = boxes.gather(1, first[..., None].expand(-1, 1, 4))
            overlap = torch.maximum(overlap, pairwise_iou(chosen, boxes)[:, 0])
            waiting = waiting & ~kept & (overlap <= threshold)
            scores = scores.masked_fill(~waiting[:, None], -math.inf)
        limits = (count, thresholds[-1], self.layer.confidence_threshold)
        operands = (boxes, scores, *(torch.tensor([limit]) for limit in limits))
        picks = StandardOperator.apply("NonMaxSuppression", {}, torch.zeros(1, 3, dtype=torch.long), *operands)
        positions = picks[:, 0] * count + picks[:, 2]
        return kept.reshape(-1).long().scatter(0, positions, torch.ones_like(positions))


def _falling_thresholds(layer: DetectionOutput) -> list[float]:
    thresholds = [float(layer.nms_threshold)]
    while layer.eta < 1 and thresholds[-1] > 0.5 and len(thresholds) <= _MAX_UNROLLED:
        thresholds.append(thresholds[-1] * layer.eta)
    return thresholds


class OnnxROIPooling(ROIPooling):
    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        regions = regions.reshape(-1, 5)
        attributes = {"pooled_shape_i": self.size, "spatial_scale_f": self.scale}
        placeholder = torch.zeros(int(regions.shape[0]), int(x.shape[1]), *self.size)
        return StandardOperator.apply("MaxRoiPool", attributes, placeholder, x, regions)


class OnnxArgMax(ArgMax):
    def largest(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        return x.topk(self.top_k, axis)  # ONNX's TopK, unlike torch's, keeps equal values in order


class OnnxBatchNorm(nn.Module):
    """With the stored sums divided out, so that a runtime can fold it into the convolution before."""

    def __init__(self, layer: BatchNorm) -> None:
        super().__init__()
        self.eps, self.stored = layer.eps, layer.statistics() if layer.uses_stored_statistics else None
        self.identity = torch.ones_like(layer.mean_sum), torch.zeros_like(layer.mean_sum)  # ONNX needs an affine part

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return self.forward(x[:, None])[:, 0]
        if self.stored:
            (mean, variance), (weight, bias) = self.stored, self.identity
            return nn.functional.batch_norm(x, mean, variance, weight, bias, eps=self.eps)
        axes = (0, *range(2, x.ndim))
        centred = x - x.mean(axes, keepdim=True)
        return centred / torch.sqrt((centred * centred).mean(axes, keepdim=True) + self.eps)


def stand_in(node: Node) -> nn.Module | None:
    module = node.module
    cause = "has no ONNX form; export the deploy net, or choose blobs before this layer with --output"
    node.layer.require(node.type not in _UNTRACEABLE_TYPES, cause)
    match module:
        case DetectionOutput():
            node.layer.require(len(_falling_thresholds(module)) <= _MAX_UNROLLED, f"with an eta so near 1, it {cause}")
            return OnnxDetectionOutput(module)
        case ROIPooling():
            return OnnxROIPooling(module.size, module.scale)
        case ArgMax():
            return OnnxArgMax(module.top_k, module.values, module.axis)
        case BatchNorm():
            return OnnxBatchNorm(module.eval())
        case Pooling(method="AVE", stride=(1, 1), kernel=(height, width), pad=(top, left)):
            # No window overhangs, so the plain operator is right at every image size.
            if 2 * top <= height and 2 * left <= width:
                return nn.AvgPool2d((height, width), 1, (top, left))
    return module
