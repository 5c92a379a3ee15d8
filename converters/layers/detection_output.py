"""DetectionOutput: decoding and non-maximum suppression, for SSD and RefineDet."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.schema import enum_name, optional
from converters.layers.boxes import decode_boxes, nms, split_priors
from converters.layers.prior_box import check_priors
from converters.layers.registry import Layer, Translation, register_layer


def detection_rows(rows: list[Tensor], images: int, like: Tensor) -> Tensor:
    """(K, 7) rows as Caffe's (1, 1, K, 7) blob. A batch without detections gets a row of -1 for each image."""
    if sum(len(part) for part in rows):
        return torch.cat(rows)[None, None]
    return like.new_tensor([[image] + [-1] * 6 for image in range(images)])[None, None]


@dataclass(eq=False)
class DetectionOutput(nn.Module):
    """Gives rows of image, class, score and corners, ordered by image, class and falling score."""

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

    def __post_init__(self) -> None:
        super().__init__()

    def decode(
        self, loc: Tensor, conf: Tensor, priors: Tensor, arm_conf: Tensor | None = None, arm_loc: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Boxes as (N, P, 1 or classes, 4) and scores as (N, P, classes)."""
        anchors, variances = (part[:, None] for part in split_priors(priors))
        variances = torch.ones_like(variances) if self.variance_in_target else variances
        grid = (loc.shape[0], anchors.shape[0])
        scores = conf.reshape(*grid, self.classes)
        if arm_conf is not None:
            rejected = arm_conf.reshape(*grid, 2)[..., 1:] < self.objectness_threshold
            scores = torch.where(rejected, (torch.arange(self.classes, device=conf.device) == 0).to(conf.dtype), scores)
        if arm_loc is not None:
            anchors = decode_boxes(arm_loc.reshape(*grid, 1, 4) * variances, anchors, self.code)
        return decode_boxes(loc.reshape(*grid, -1, 4) * variances, anchors, self.code), scores

    def select(self, image: int, boxes: Tensor, scores: Tensor) -> Tensor:
        """One image's rows."""
        found = [boxes.new_zeros(0, 7)]
        for label in range(self.classes):
            if label == self.background:
                continue
            candidates = (scores[:, label] > self.confidence_threshold).nonzero()[:, 0]
            best, order = scores[candidates, label].sort(descending=True, stable=True)
            corners = boxes[candidates[order[: self.top_k]], label % boxes.shape[1]]
            kept = nms(corners, self.nms_threshold, self.eta)
            ids = corners.new_tensor([image, label]).expand(len(kept), 2)
            found.append(torch.cat([ids, best[kept, None], corners[kept]], 1))
        rows = torch.cat(found)
        return rows[rows[:, 2].argsort(descending=True, stable=True)[: self.keep_top_k].sort().values]

    @torch.no_grad()
    def forward(self, *bottoms: Tensor) -> Tensor:
        boxes, scores = self.decode(*bottoms)
        rows = [self.select(image, boxes[image], scores[image]) for image in range(len(boxes))]
        return detection_rows(rows, len(boxes), boxes)


@register_layer("DetectionOutput", bottoms=(3, 5), note="SSD's, or RefineDet's with the ARM's two bottoms.")
def detection_output(layer: Layer) -> Translation:
    param = layer.proto.detection_output_param
    layer.require(param.num_classes, "needs num_classes")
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
    )
    return Translation(build, [(1, 1, 1, 7)])
