"""MultiBoxLoss with fixed shapes and no waiting for the device, which lets a GPU run it as a few fused kernels."""

import torch
from torch import Tensor, nn

from converters.layers.boxes import encode_boxes, split_priors
from converters.layers.loss import normalized
from converters.layers.matching import TOUCHING, add_by_threshold, leading, pad_labels
from converters.layers.multibox_loss import MultiBoxLoss

# In a round of matching, each box takes its best free prior unless another box overlaps that prior more. A box that
# loses this many rounds gets no prior of its own, where Caffe would go on.
ROUNDS = 8


def label_table(labels: Tensor, images: int, use_difficult: bool) -> Tensor:
    """Pad label rows to (N, G, 5): corners and class. G is a power of two from 32, so that few shapes ever occur."""
    boxes, classes = pad_labels(labels, images, use_difficult)
    table = torch.cat([boxes, classes[..., None]], -1)
    return nn.functional.pad(table, (0, 0, 0, max(1 << (table.shape[1] - 1).bit_length(), 32) - table.shape[1]))


def match_in_rounds(overlaps: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """Match as `match_priors` does, but with masks, so that no shape depends on the data."""
    images, count, priors = overlaps.shape
    boxes = torch.arange(count, device=overlaps.device)
    # Boxes that win nothing in a round write to a spare last column.
    matches = torch.full((images, priors + 1), -1, device=overlaps.device)
    waiting = torch.ones(images, count, dtype=torch.bool, device=overlaps.device)
    for _ in range(ROUNDS):
        value, wanted = overlaps.masked_fill(matches[:, None, :-1] >= 0, 0).max(2)
        waiting = waiting & (value > TOUCHING)
        rivals = overlaps.gather(2, wanted[:, None].expand(-1, count, -1))
        won = waiting & (rivals.masked_fill(~waiting[..., None], -1).max(1).indices == boxes)
        matches = matches.scatter(1, torch.where(won, wanted, priors), boxes.expand(images, -1))
        waiting = waiting & ~won
    return add_by_threshold(matches[:, :-1], overlaps, threshold)


class StaticMultiBoxLoss(MultiBoxLoss):
    """A MultiBoxLoss of fixed shapes. Its fourth bottom is the padded table from `label_table`, not label rows."""

    def match(self, boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return match_in_rounds(self.overlaps(boxes, anchors), self.overlap_threshold)

    def mine(self, losses: Tensor, candidates: Tensor, counts: Tensor) -> Tensor:
        return leading(losses.masked_fill(~candidates, -1).argsort(dim=1, descending=True), candidates, counts)

    def forward(self, loc: Tensor, conf: Tensor, priors: Tensor, labels: Tensor, *arm: Tensor) -> Tensor:
        anchors, variances = split_priors(priors)
        grid = (loc.shape[0], anchors.shape[0])
        loc, conf = loc.reshape(*grid, 4).float(), conf.reshape(*grid, self.classes).float()
        with torch.no_grad():
            boxes, classes = labels[..., :4], labels[..., 4].long()
            anchors, matches, targets, negative = self.assign(conf, anchors, variances, boxes, classes, arm)
            positive = matches >= 0
            matched = boxes.gather(1, matches.clamp(min=0)[..., None].expand(*grid, 4))
            offsets = torch.where(positive[..., None], encode_boxes(matched, anchors, self.code) / variances, 0)
        error = torch.where(positive[..., None], loc - offsets, 0)
        total = self.objective(error, torch.where(positive | negative, self.confidence_loss(conf, targets), 0))
        return normalized(total, self.normalization, grid[0], positive.numel(), positive.sum())
