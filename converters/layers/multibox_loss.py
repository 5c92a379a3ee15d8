"""MultiBoxLoss: SSD's objective, and RefineDet's for its ARM and ODM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.schema import enum_name, optional
from converters.layers.boxes import decode_boxes, encode_boxes, pairwise_iou, split_priors
from converters.layers.loss import cross_entropy, normalization, normalized
from converters.layers.matching import hardest, match_priors, pad_labels
from converters.layers.prior_box import check_priors
from converters.layers.registry import Layer, Translation, register_layer


def inside_image(boxes: Tensor) -> Tensor:
    return ((boxes >= 0) & (boxes <= 1)).all(-1)


@dataclass(eq=False)
class MultiBoxLoss(nn.Module):
    classes: int
    background: int
    code: str
    overlap_threshold: float | None  # None matches by the bipartite step alone
    negative_ratio: float | None  # None takes every unmatched prior as a negative
    negative_overlap: float
    objectness_threshold: float
    use_difficult: bool
    ignore_cross_boundary: bool
    smooth_l1: bool
    logistic: bool
    loc_weight: float
    conf_weight: float
    normalization: str

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, loc: Tensor, conf: Tensor, priors: Tensor, labels: Tensor, *arm: Tensor) -> Tensor:
        """Takes offsets, logits, priors and label rows. RefineDet's ODM adds the ARM's probabilities and offsets."""
        anchors, variances = split_priors(priors)
        grid = (loc.shape[0], anchors.shape[0])
        loc, conf = loc.reshape(*grid, 4).float(), conf.reshape(*grid, self.classes).float()
        with torch.no_grad():
            boxes, classes = pad_labels(labels, grid[0], self.use_difficult)
            anchors = self.refine(anchors, variances, arm)
            matches, best_overlap = self.match(boxes, anchors)
            positive, classes = matches >= 0, classes.gather(1, matches.clamp(min=0))
            targets, negative = self.label(conf, anchors, classes, positive, best_overlap, arm)
            image, prior = positive.nonzero(as_tuple=True)
            matched = boxes[image, matches[image, prior]]
            offsets = encode_boxes(matched, anchors.expand(*grid, 4)[image, prior], self.code) / variances[prior]
        used = (positive | negative).nonzero(as_tuple=True)
        total = self.objective(loc[image, prior] - offsets, self.confidence_loss(conf[used], targets[used]))
        return normalized(total, self.normalization, grid[0], positive.numel(), positive.sum())

    def refine(self, anchors: Tensor, variances: Tensor, arm: Sequence[Tensor]) -> Tensor:
        """Move the (P, 4) anchors by the ARM's offsets, which gives (N, P, 4). Without offsets they stay."""
        if len(arm) < 2:
            return anchors
        return decode_boxes(arm[1].reshape(-1, *anchors.shape).float() * variances, anchors, self.code)

    def label(
        self,
        conf: Tensor,
        anchors: Tensor,
        classes: Tensor,
        positive: Tensor,
        best_overlap: Tensor,
        arm: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """From the (N, P) classes of the priors' boxes, return the priors' targets and the mask of the negatives."""
        grid = positive.shape
        targets = torch.where(positive, classes.clamp(max=1) if self.classes == 2 else classes, self.background)
        negative = ~positive
        if self.negative_ratio is not None:
            negative &= best_overlap < self.negative_overlap
            if self.ignore_cross_boundary:
                negative &= inside_image(anchors)
            if arm:
                negative &= arm[0].reshape(*grid, 2)[..., 1] >= self.objectness_threshold
            wanted = (positive.sum(1) * self.negative_ratio).long()
            negative = self.mine(self.confidence_loss(conf, targets), negative, wanted)
        return targets, negative

    def overlaps(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        overlaps = pairwise_iou(boxes, anchors)
        if self.ignore_cross_boundary:
            overlaps *= inside_image(anchors).unsqueeze(-2)
        return overlaps

    def match(self, boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return match_priors(self.overlaps(boxes, anchors), self.overlap_threshold)

    def mine(self, losses: Tensor, candidates: Tensor, counts: Tensor) -> Tensor:
        return hardest(losses, candidates, counts)

    def objective(self, error: Tensor, confidence_losses: Tensor) -> Tensor:
        distance = nn.functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="sum")
        loc_loss = distance if self.smooth_l1 else error.square().sum() / 2
        return self.loc_weight * loc_loss + self.conf_weight * confidence_losses.sum()

    def confidence_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.logistic:
            truth = nn.functional.one_hot(targets, self.classes).to(logits.dtype)
            return nn.functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(-1)
        # With the few classes in front, the softmax vectorises over the many priors.
        return cross_entropy(logits.movedim(-1, 0).contiguous(), targets, 0)


@register_layer("MultiBoxLoss", bottoms=(4, 6), loss=True)
def multibox_loss(layer: Layer) -> Translation:
    param = layer.proto.multibox_loss_param
    layer.require(param.background_label_id < param.num_classes, "needs num_classes, above background_label_id")
    layer.refuse(param, "share_location", "use_prior_for_matching", "encode_variance_in_target", "bp_inside")
    layer.refuse(param, "map_object_to_agnostic")
    layer.require(optional(param.nms_param, "nms_threshold") in (None, 0), "mining with nms_param is not supported")
    mining = enum_name(param, "mining_type")
    layer.require(mining != "HARD_EXAMPLE", "mining_type: HARD_EXAMPLE is not supported")
    layer.require(optional(param, "do_neg_mining") in (None, mining != "NONE"), "do_neg_mining contradicts mining_type")
    check_priors(layer, param.num_classes, 1, arm=4)
    # Caffe also drops from the loss's value a term whose propagate_down is false.
    learns_loc, learns_conf = layer.proto.propagate_down[:2] or (True, True)
    build = partial(
        MultiBoxLoss,
        classes=param.num_classes,
        background=param.background_label_id,
        code=enum_name(param, "code_type"),
        overlap_threshold=param.overlap_threshold if enum_name(param, "match_type") == "PER_PREDICTION" else None,
        negative_ratio=param.neg_pos_ratio if mining == "MAX_NEGATIVE" else None,
        negative_overlap=param.neg_overlap,
        objectness_threshold=param.objectness_score,
        use_difficult=param.use_difficult_gt,
        ignore_cross_boundary=param.ignore_cross_boundary_bbox,
        smooth_l1=enum_name(param, "loc_loss_type") == "SMOOTH_L1",
        logistic=enum_name(param, "conf_loss_type") == "LOGISTIC",
        loc_weight=param.loc_weight * learns_loc,
        conf_weight=float(learns_conf),
        normalization=normalization(layer),
    )
    return Translation(build, [()], onnx_form=None)
