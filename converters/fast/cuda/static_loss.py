"""MultiBoxLoss on a GPU: the host matches boxes to priors, and the rest is a few fused kernels of fixed shapes.

Greedy matching is sequential, and crowded images need hundreds of rounds of it. Leaving it to the CPU's own code gives
the same matches on every device, and no compiled shape then depends on the number of boxes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from converters.layers.boxes import encode_boxes, split_priors
from converters.layers.loss import normalized
from converters.layers.matching import leading, pad_labels
from converters.layers.multibox_loss import MultiBoxLoss


@dataclass(eq=False)
class HostMatchedLoss:
    """Takes the bottoms of a MultiBoxLoss. `match` runs on the host, and `rest` is the `StaticMultiBoxLoss`."""

    layer: MultiBoxLoss
    match: Callable[[Tensor, Tensor, float | None], tuple[Tensor, Tensor]]  # from boxes, anchors and the threshold
    rest: Callable[..., Tensor]

    def __call__(self, loc: Tensor, conf: Tensor, priors: Tensor, labels: Tensor, *arm: Tensor) -> Tensor:
        with torch.no_grad():
            boxes, classes = pad_labels(labels.float().cpu(), len(loc), self.layer.use_difficult)
            anchors, variances = split_priors(priors)
            anchors = self.layer.refine(anchors, variances, arm)
            on_host = self.match(boxes, anchors.cpu(), self.layer.overlap_threshold)
            matches, best_overlap = (x.to(loc.device) for x in on_host)
            table = torch.cat([boxes, classes[..., None]], -1).to(loc.device)
            matched = table.gather(1, matches.clamp(min=0)[..., None].expand(-1, -1, 5))
        return self.rest(loc, conf, anchors, variances, matched, matches >= 0, best_overlap, *arm[:1])


class StaticMultiBoxLoss(MultiBoxLoss):
    """What follows matching in a MultiBoxLoss, with masks in place of selections, so that all shapes are fixed."""

    def mine(self, losses: Tensor, candidates: Tensor, counts: Tensor) -> Tensor:
        return leading(losses.masked_fill(~candidates, -1).argsort(dim=1, descending=True), candidates, counts)

    def forward(self, loc: Tensor, conf: Tensor, anchors: Tensor, variances: Tensor, *matching: Tensor) -> Tensor:
        """`matching` gives each prior its box as (N, P, 5) corners and class, whether it has one, and its best IoU.

        RefineDet's ODM adds the ARM's probabilities.
        """
        matched, positive, best_overlap, *arm = matching
        grid = positive.shape
        loc, conf = loc.reshape(*grid, 4).float(), conf.reshape(*grid, self.classes).float()
        with torch.no_grad():
            targets, negative = self.label(conf, anchors, matched[..., 4].long(), positive, best_overlap, arm)
            offsets = encode_boxes(matched[..., :4], anchors, self.code) / variances
        error = torch.where(positive[..., None], loc - offsets, 0)
        total = self.objective(error, torch.where(positive | negative, self.confidence_loss(conf, targets), 0))
        return normalized(total, self.normalization, grid[0], positive.numel(), positive.sum())
