"""The layers of YOLOv2 and v3, as the forks caffe-yolov2 and MobileNet-YOLO have them.

A head's map is (N, A (5 + classes), H, W). For each of A anchors it holds x, y, w, h, objectness and the classes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from converters.formats.schema import Message
from converters.layers.registry import MANY, Layer, Translation, register_layer, regular
from converters.layers.rows import DetectionRows, or_placeholders
from converters.layers.suppression import Suppression, with_onnx_suppression

Anchors = tuple[tuple[float, float], ...]  # (width, height) in cells of the map


class Reorg(nn.Module):
    """Trades resolution for channels in Darknet's order, which is not that of torch's pixel_unshuffle."""

    def __init__(self, stride: int, reverse: bool = False) -> None:
        super().__init__()
        self.stride, self.reverse = stride, reverse

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), s = x.shape, self.stride
        if self.reverse:
            x = x.reshape(batch, s, s, -1, height, width).permute(0, 3, 4, 1, 5, 2)
            return x.reshape(batch, -1, height * s, width * s)
        if height % s or width % s:
            raise ValueError(f"stride {s} does not divide a map of {int(height)} x {int(width)}")
        x = x.reshape(batch, -1, height, s, width, s).permute(0, 3, 5, 1, 2, 4)
        return x.reshape(batch, channels * s * s, height // s, width // s)


def by_anchor(head: Tensor, anchors: Anchors) -> Tensor:
    """Rearrange a head's map to (N, H, W, A, 5 + classes)."""
    return head.permute(0, 2, 3, 1).reshape(head.shape[0], *head.shape[2:], len(anchors), -1)


def decode_cells(cells: Tensor, anchors: Anchors) -> Tensor:
    """The (N, H, W, A, 4) boxes that the cells predict: centre x, y, width and height as fractions of the image."""
    rows, columns = cells.shape[1:3]
    sizes = cells[..., 2:4].exp() * torch.tensor(anchors, device=cells.device)
    x = cells[..., 0].sigmoid() + torch.arange(columns, device=cells.device)[:, None]
    y = cells[..., 1].sigmoid() + torch.arange(rows, device=cells.device)[:, None, None]
    return torch.stack([x / columns, y / rows, sizes[..., 0] / columns, sizes[..., 1] / rows], 4)


def corners_of(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


class YoloOutput(nn.Module):
    """Decodes one or more heads, each with its own anchors, and suppresses across classes.

    Gives a blob of `DetectionRows`, whose labels count from 1. YOLOv2 takes a `softmax` of the classes, v3 a sigmoid.
    """

    ranked = True

    def __init__(self, anchors: tuple[Anchors, ...], softmax: bool, floor: float, nms_threshold: float) -> None:
        super().__init__()
        self.anchors, self.softmax = anchors, softmax
        self.suppression = Suppression(nms_threshold, floor=floor, ranked=self.ranked)

    def candidates(self, head: Tensor, anchors: Anchors) -> Tensor:
        """(N, H W A, 6): class, score and centred box. Only the best class counts: NMS would remove the rest."""
        cells = by_anchor(head, anchors)
        logit, label = cells[..., 5:].max(4)
        probability = cells[..., 5:].softmax(4).max(4).values if self.softmax else logit.sigmoid()
        scored = torch.stack([label.to(head.dtype), cells[..., 4].sigmoid() * probability], 4)
        return torch.cat([scored, decode_cells(cells, anchors)], 4).flatten(1, 3)

    def select(self, labels: Tensor, scores: Tensor, boxes: Tensor) -> DetectionRows:
        boxes = corners_of(boxes)
        return self.rows(*self.suppression(boxes, scores), labels + 1, scores, boxes)

    def rows(self, image: Tensor, index: Tensor, *columns: Tensor) -> DetectionRows:
        kept = image * columns[0].shape[1] + index
        return DetectionRows(image.to(columns[0].dtype), *(column.flatten(0, 1)[kept] for column in columns))

    @torch.no_grad()
    def forward(self, *heads: Tensor) -> Tensor:
        found = torch.cat([self.candidates(*pair) for pair in zip(heads, self.anchors, strict=True)], 1)
        return or_placeholders(self.select(found[..., 0], found[..., 1], found[..., 2:]).stack(), found.shape[0])


class RasterYoloOutput(YoloOutput):
    """caffe-yolov2's DetectionOutput. Its labels count from 0, and its boxes are centre x, y, width and height.

    It does not sort by score: of two boxes that overlap, it keeps the one from the earlier cell.
    """

    ranked = False

    def select(self, labels: Tensor, scores: Tensor, boxes: Tensor) -> DetectionRows:
        return self.rows(*self.suppression(corners_of(boxes).clamp(0, 1), scores), labels, scores, boxes)


@register_layer("Reorg", note="From YOLOv2.")
def reorg(layer: Layer) -> Translation:
    stride, reverse = layer.proto.reorg_param.stride, layer.proto.reorg_param.reverse
    batch, channels, height, width = layer.image_shape()
    layer.require(stride and channels % stride**2 == 0, f"needs a stride whose square divides the {channels} channels")
    layer.require(reverse or height % stride == width % stride == 0, f"stride {stride} does not divide {layer.shape}")
    finer = (batch, channels // stride**2, height * stride, width * stride)
    coarser = (batch, channels * stride**2, height // stride, width // stride)
    return regular(partial(Reorg, stride, reverse), [finer if reverse else coarser], needs_float32=False)


def anchor_pairs(layer: Layer, biases: Sequence[float], chosen: Sequence[int], cell: float = 1) -> Anchors:
    """The anchors with these numbers, from a list of widths and heights. `cell` is a cell's size in their unit."""
    layer.require(chosen and 2 * max(chosen) + 1 < len(biases), "needs two biases, width and height, for each anchor")
    return tuple((biases[2 * index] / cell, biases[2 * index + 1] / cell) for index in chosen)


def require_heads(layer: Layer, heads: int, anchors: int, classes: int) -> None:
    for bottom in range(heads):
        shape, wanted = layer.image_shape(bottom), anchors * (5 + classes)
        cause = f"{anchors} anchors and {classes} classes need {wanted} channels, not a bottom of shape {shape}"
        layer.require(classes and shape[:2] == (layer.shape[0], wanted), cause)


def _output(
    layer: Layer, param: Message, kind: Any, anchors: tuple[Anchors, ...], softmax: bool, min_score: float
) -> Translation:
    require_heads(layer, len(anchors), len(anchors[0]), param.num_classes)
    layer.require(0 < param.nms_threshold <= 1, "nms_threshold must be above 0 and at most 1")
    # These layers suppress at an IoU that equals the threshold too, and YOLOv2 keeps a score that equals its own.
    floor = _just_below(min_score) if softmax else min_score
    build = partial(kind, anchors, softmax=softmax, floor=floor, nms_threshold=_just_below(param.nms_threshold))
    return Translation(
        build, [(1, 1, 1, 7)], onnx_form=with_onnx_suppression, any_image_size=True, fixed_size_tops=True, discrete=True
    )


def _just_below(value: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


@register_layer("YoloDetectionOutput", bottoms=(1, 2), note="YOLOv2's boxes, from MobileNet-YOLO.")
def yolo_detection_output(layer: Layer) -> Translation:
    param = layer.proto.yolo_detection_output_param
    anchors = (anchor_pairs(layer, param.biases, range(param.num_box)),) * len(layer.shapes)
    return _output(layer, param, YoloOutput, anchors, True, param.confidence_threshold)


@register_layer("Yolov3DetectionOutput", bottoms=(1, MANY), note="YOLOv3's boxes, from MobileNet-YOLO.")
def yolov3_detection_output(layer: Layer) -> Translation:
    param, heads = layer.proto.yolov3_detection_output_param, len(layer.shapes)
    layer.refuse(param, "gaussian_box")
    layer.require(param.mask_group_num == heads, f"mask_group_num must equal the {heads} bottom(s)")
    strides, group = param.anchors_scale[:heads], len(param.mask) // heads
    layer.require(len(strides) == heads and all(strides), "needs a positive anchors_scale for each bottom")
    layer.require(group >= param.num_box, f"needs {param.num_box} mask values for each bottom")
    masks = [param.mask[head * group :][: param.num_box] for head in range(heads)]
    anchors = tuple(anchor_pairs(layer, param.biases, mask, cell) for mask, cell in zip(masks, strides, strict=True))
    return _output(layer, param, YoloOutput, anchors, False, param.confidence_threshold)


def raster_yolo_output(layer: Layer) -> Translation:
    """Translate a DetectionOutput that has one bottom."""
    param = layer.proto.detection_output_param
    min_score = param.confidence_threshold if param.HasField("confidence_threshold") else 0.01
    anchors = (anchor_pairs(layer, param.biases, range(param.num_box)),)
    return _output(layer, param, RasterYoloOutput, anchors, True, min_score)
