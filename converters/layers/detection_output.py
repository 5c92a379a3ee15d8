"""DetectionOutput: decoding and non-maximum suppression, for SSD and RefineDet."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.schema import enum_name, optional
from converters.layers.boxes import decode_boxes, nms, pairwise_iou, split_priors
from converters.layers.onnx_operator import standard_operator
from converters.layers.prior_box import check_priors
from converters.layers.registry import Layer, Translation, register_layer
from converters.layers.rows import DetectionRows, or_placeholders
from converters.layers.yolo import raster_yolo_output

_MOST_ETA_STEPS = 100  # ONNX gets a few operators for each


def detection_rows(rows: list[Tensor], images: int, like: Tensor) -> Tensor:
    """Join rows into Caffe's (1, 1, K, 7) blob. A batch without detections gets a row of -1 for each image."""
    return or_placeholders(torch.cat([like.new_zeros(0, 7), *rows]), images)


@dataclass(eq=False)
class DetectionOutput(nn.Module):
    """Gives a blob of `DetectionRows`, ordered by image, class and falling score."""

    classes: int
    background: int
    code: str
    variance_in_target: bool
    confidence_threshold: float
    objectness_threshold: float
    nms_threshold: float
    eta: float
    top_k: int | None
    keep_top_k: int | None
    clip: bool = False

    def __post_init__(self) -> None:
        super().__init__()

    def decode(
        self, loc: Tensor, conf: Tensor, priors: Tensor, arm_conf: Tensor | None = None, arm_loc: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns (N, P, 1 or classes, 4) boxes and (N, P, classes) scores for the P priors."""
        anchors, variances = (part[:, None] for part in split_priors(priors))
        variances = torch.ones_like(variances) if self.variance_in_target else variances
        grid = (loc.shape[0], anchors.shape[0])
        scores = conf.reshape(*grid, self.classes)
        if arm_conf is not None:
            rejected = arm_conf.reshape(*grid, 2)[..., 1:] < self.objectness_threshold
            scores = torch.where(rejected, (torch.arange(self.classes, device=conf.device) == 0).to(conf.dtype), scores)
        if arm_loc is not None:
            anchors = decode_boxes(arm_loc.reshape(*grid, 1, 4) * variances, anchors, self.code)
        boxes = decode_boxes(loc.reshape(*grid, -1, 4) * variances, anchors, self.code)
        return boxes.clamp(0, 1) if self.clip else boxes, scores

    def select(self, image: int, boxes: Tensor, scores: Tensor) -> Tensor:
        """Threshold and suppress one image's boxes, and return the (K, 7) rows of those that are left."""
        found = [boxes.new_zeros(0, 7)]
        for label in range(self.classes):
            if label == self.background:
                continue
            candidates = (scores[:, label] > self.confidence_threshold).nonzero()[:, 0]
            best, order = scores[candidates, label].sort(descending=True, stable=True)
            corners = boxes[candidates[order[: self.top_k]], label % boxes.shape[1]]
            kept = nms(corners, self.nms_threshold, self.eta)
            ids = corners.new_tensor([[image], [label]]).expand(2, len(kept))
            found.append(DetectionRows(ids[0], ids[1], best[kept], corners[kept]).stack())
        rows = torch.cat(found)
        return rows[DetectionRows.of(rows).score.argsort(descending=True, stable=True)[: self.keep_top_k].sort().values]

    @torch.no_grad()
    def forward(self, *bottoms: Tensor) -> Tensor:
        boxes, scores = self.decode(*bottoms)
        rows = [self.select(image, boxes[image], scores[image]) for image in range(len(boxes))]
        return detection_rows(rows, len(boxes), boxes)


class OnnxDetectionOutput(nn.Module):
    """Decodes as the layer does, and selects without Python loops, around ONNX's NonMaxSuppression."""

    def __init__(self, layer: DetectionOutput) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *bottoms: Tensor) -> Tensor:
        layer = self.layer
        boxes, scores = layer.decode(*bottoms)
        images, priors = scores.shape[0], scores.shape[1]
        labels = torch.tensor([label for label in range(layer.classes) if label != layer.background])
        count = priors if layer.top_k is None else min(layer.top_k, int(priors))
        scores, order = scores.index_select(2, labels).transpose(1, 2).topk(count)  # (N, labels, count)
        first_box = (torch.arange(images)[:, None, None] * priors + order) * boxes.shape[2]
        boxes = boxes.reshape(-1, 4)[first_box + labels[:, None] % int(boxes.shape[2])]
        kept = self.survivors(boxes.reshape(-1, count, 4), scores.reshape(-1, 1, count)).reshape(images, -1)
        scores, boxes = scores.reshape(images, -1), boxes.reshape(-1, 4)
        if layer.keep_top_k is not None and layer.keep_top_k < count * len(labels):
            best = scores.masked_fill(kept == 0, -math.inf).topk(layer.keep_top_k).indices
            kept = kept * torch.zeros_like(kept).scatter(1, best, torch.ones_like(best))
        found = kept.reshape(-1).nonzero()[:, 0]
        image, label = found // (count * len(labels)), labels[found // count % len(labels)]
        rows = DetectionRows(image.float(), label.float(), scores.reshape(-1)[found], boxes[found]).stack()
        return or_placeholders(rows, images)

    def survivors(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """Suppress within each list of (L, K, 4) boxes. Returns L K values: 1 for a box that is kept, else 0."""
        # ONNX would swap the corners of a box with xmax < xmin; in Caffe such a box overlaps nothing.
        boxes = torch.cat([boxes[..., :2], torch.maximum(boxes[..., :2], boxes[..., 2:])], -1)
        count, thresholds = scores.shape[2], _falling_thresholds(self.layer.nms_threshold, self.layer.eta)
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
        limits = (2**31, thresholds[-1], self.layer.confidence_threshold)
        operands = (boxes, scores, *(torch.tensor([limit]) for limit in limits))
        picks = standard_operator("NonMaxSuppression", torch.zeros(1, 3, dtype=torch.long), *operands)
        positions = picks[:, 0] * count + picks[:, 2]
        return kept.reshape(-1).long().scatter(0, positions, torch.ones_like(positions))


def _falling_thresholds(first: float, eta: float) -> list[float]:
    thresholds = [float(first)]
    while eta < 1 and thresholds[-1] > 0.5 and len(thresholds) <= _MOST_ETA_STEPS:
        thresholds.append(thresholds[-1] * eta)
    return thresholds


@register_layer(
    "DetectionOutput", bottoms=(1, 5), note="SSD's with 3 bottoms, RefineDet's with 5, caffe-yolov2's with 1."
)
def detection_output(layer: Layer) -> Translation:
    param = layer.proto.detection_output_param
    layer.require(param.num_classes, "needs num_classes")
    if len(layer.shapes) == 1:
        return raster_yolo_output(layer)
    layer.require(len(layer.shapes) >= 3, "needs offsets, scores and priors as bottoms")
    layer.require(not param.HasField("nms_threshold"), "nms_threshold belongs inside nms_param")
    layer.refuse(param, "normalized_bbox")
    layer.require(0 < param.nms_param.eta <= 1, "eta must be above 0 and at most 1")
    check_priors(layer, param.num_classes, 1 if param.share_location else param.num_classes, arm=3)
    threshold, top_k = optional(param, "confidence_threshold"), optional(param.nms_param, "top_k")
    build = partial(
        DetectionOutput,
        classes=param.num_classes,
        background=param.background_label_id,
        code=enum_name(param, "code_type"),
        variance_in_target=param.variance_encoded_in_target,
        confidence_threshold=-math.inf if threshold is None else threshold,
        objectness_threshold=param.objectness_score,
        nms_threshold=param.nms_param.nms_threshold,
        eta=param.nms_param.eta,
        top_k=None if top_k is None or top_k < 0 else top_k,
        keep_top_k=None if param.keep_top_k < 0 else param.keep_top_k,
        clip=param.clip,
    )
    fits = len(_falling_thresholds(param.nms_param.nms_threshold, param.nms_param.eta)) <= _MOST_ETA_STEPS
    return Translation(build, [(1, 1, 1, 7)], onnx_form=OnnxDetectionOutput if fits else None, discrete=True)
