"""Which box each prior is trained on, and which unmatched priors serve as negatives."""

import torch
from torch import Tensor

from converters.layers.rows import LabelRows

TOUCHING = 1e-6  # Caffe takes an IoU up to this for no overlap


def pad_labels(labels: Tensor, images: int, use_difficult: bool) -> tuple[Tensor, Tensor]:
    """Group label rows by image, as (N, G, 4) boxes and (N, G) classes. The padding is empty boxes."""
    rows = LabelRows.of(labels)
    rows = rows.select((rows.image >= 0) & ((rows.difficult == 0) | use_difficult))
    image = rows.image.long()
    member = image[:, None] == torch.arange(images, device=labels.device)
    slot = member.cumsum(0).gather(1, image[:, None])[:, 0] - 1
    grid = (images, int(slot.max()) + 1 if len(slot) else 1)
    boxes, classes = labels.new_zeros(*grid, 4), image.new_zeros(grid)
    boxes[image, slot], classes[image, slot] = rows.boxes, rows.label.long()
    return boxes, classes


def match_priors(overlaps: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """Match G boxes to P priors by their (N, G, P) IoUs. Returns each prior's box (-1 for none) and best IoU.

    First the greedy bipartite step gives every box a prior. Then, unless `threshold` is None, each other prior
    takes its best box if their IoU reaches it.
    """
    matches = torch.full((overlaps.shape[0], overlaps.shape[2]), -1, device=overlaps.device)
    # Greedy matching takes exactly the pairs that are each other's first choice, so all of those go in one round.
    # `max` returns the first of equal values, which is Caffe's rule for ties.
    value, wanted = overlaps.max(2)
    waiting = value > TOUCHING
    boxes = torch.arange(overlaps.shape[1], device=overlaps.device)
    while waiting.any():
        rivals = overlaps.gather(2, wanted[:, None].expand(-1, len(boxes), -1))
        won = waiting & (rivals.masked_fill(~waiting[..., None], -1).max(1).indices == boxes)
        image, box = won.nonzero(as_tuple=True)
        matches[image, wanted[image, box]] = box
        image, box = (waiting & ~won).nonzero(as_tuple=True)
        value, wanted[image, box] = overlaps[image, box].masked_fill(matches[image] >= 0, 0).max(1)
        waiting = torch.zeros_like(waiting).index_put_((image, box), value > TOUCHING)
    return add_by_threshold(matches, overlaps, threshold)


def add_by_threshold(matches: Tensor, overlaps: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    best, best_box = overlaps.max(1)
    if threshold is not None:
        matches = torch.where((matches < 0) & (best >= threshold) & (best > TOUCHING), best_box, matches)
    return matches, best


def hardest(losses: Tensor, candidates: Tensor, counts: Tensor) -> Tensor:
    """Hard negative mining: an (N, P) mask of the `counts[n]` candidates of image n that have the highest loss."""
    most = min(int(counts.max()), losses.shape[1])
    return leading(losses.masked_fill(~candidates, -1).topk(most, 1).indices, candidates, counts)


def leading(order: Tensor, candidates: Tensor, counts: Tensor) -> Tensor:
    """An (N, P) mask of the candidates among the first `counts[n]` priors that `order[n]` lists."""
    chosen = torch.arange(order.shape[1], device=order.device) < counts[:, None]
    return torch.zeros_like(candidates).scatter(1, order, chosen) & candidates
