"""Box arithmetic for the detection layers. The last axis of a tensor of boxes is xmin, ymin, xmax, ymax."""

import torch
from torch import Tensor


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """The (..., A, B) IoUs of (..., A, 4) and (..., B, 4) boxes, rounded exactly as in Caffe so that ties agree."""
    ax1, ay1, ax2, ay2 = a.movedim(a.ndim - 1, 0).contiguous().unsqueeze(-1).unbind(0)
    bx1, by1, bx2, by2 = b.movedim(b.ndim - 1, 0).contiguous().unsqueeze(-2).unbind(0)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp_(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp_(min=0)
    overlap = width.mul_(height)
    union = ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)).sub_(overlap)
    return overlap.div_(union.clamp_(min=1e-30))


def split_priors(blob: Tensor) -> tuple[Tensor, Tensor]:
    """Split PriorBox's blob into (P, 4) boxes and (P, 4) variances."""
    return blob[0, 0].reshape(-1, 4), blob[0, 1].reshape(-1, 4)


def decode_boxes(offsets: Tensor, priors: Tensor, code: str) -> Tensor:
    """Move the priors by offsets that are already multiplied by their variances. `code` is Caffe's code_type."""
    size = priors[..., 2:] - priors[..., :2]
    if code == "CORNER":
        return priors + offsets
    if code == "CORNER_SIZE":
        return priors + offsets * torch.cat([size, size], -1)
    centre = offsets[..., :2] * size + (priors[..., :2] + priors[..., 2:]) / 2
    half = offsets[..., 2:].exp() * size / 2
    return torch.cat([centre - half, centre + half], -1)


def encode_boxes(boxes: Tensor, priors: Tensor, code: str) -> Tensor:
    """Find the offsets that `decode_boxes` turns into these boxes."""
    size = priors[..., 2:] - priors[..., :2]
    if code == "CORNER":
        return boxes - priors
    if code == "CORNER_SIZE":
        return (boxes - priors) / torch.cat([size, size], -1)
    shift = (boxes[..., :2] + boxes[..., 2:]) / 2 - (priors[..., :2] + priors[..., 2:]) / 2
    return torch.cat([shift / size, ((boxes[..., 2:] - boxes[..., :2]) / size).log()], -1)


def nms(boxes: Tensor, threshold: float, eta: float = 1.0) -> Tensor:
    """Greedy non-maximum suppression of (K, 4) boxes in falling order of score. Returns the indices kept."""
    remaining = torch.arange(len(boxes), device=boxes.device)
    kept = remaining[:0]
    while len(remaining):
        # While eta lowers the threshold after each kept box, take one box at a time; otherwise a block of them.
        adapting = eta < 1 and threshold > 0.5
        count = 1 if adapting else 256
        block, remaining = remaining[:count], remaining[count:]
        suppresses = (pairwise_iou(boxes[block], boxes[block]) > threshold).triu(1).float()
        alive = suppresses.new_ones(len(block))
        while not torch.equal(alive, alive := (alive @ suppresses == 0).float()):
            pass  # each pass settles at least one more box, and usually nearly all
        survivors = block[alive.bool()]
        kept = torch.cat([kept, survivors])
        threshold *= eta if adapting else 1
        overlaps = pairwise_iou(boxes[kept if adapting else survivors], boxes[remaining])
        remaining = remaining[~(overlaps > threshold).any(0)]
    return kept
