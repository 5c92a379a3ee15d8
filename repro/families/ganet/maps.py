"""GANet's maps: their geometry, their targets and their losses.

A map's cell (i, j) stands for the pixel position ((j + 0.5) stride, (i + 0.5) stride). A location is the distances
from there to the box's left, top, right and bottom edges. Corners go top-left, top-right, bottom-left, bottom-right.
"""

import torch
from torch import Tensor, nn

from converters.layers import pad_labels

SHRINK = 0.3


def cores(boxes: Tensor, stride: int) -> Tensor:
    """Boxes shrunk on every side by a share of their short side, but never to less than one cell."""
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    half = (sizes / 2 - SHRINK * sizes.amin(-1, keepdim=True)).clamp(min=stride / 2)
    return torch.cat([centres - half, centres + half], -1)


def corner_regions(boxes: Tensor) -> Tensor:
    """The four corner ninths of (..., 4) boxes, as (4, ..., 4)."""
    third = (boxes[..., 2:] - boxes[..., :2]) / 3
    starts = torch.stack([boxes[..., :2] + third * boxes.new_tensor([x, y]) for y in (0, 2) for x in (0, 2)])
    return torch.cat([starts, starts + third], -1)


def cell_centres(height: int, width: int, stride: int, like: Tensor) -> tuple[Tensor, Tensor]:
    y, x = ((torch.arange(cells, device=like.device) + 0.5) * stride for cells in (height, width))
    return x, y


class GANetTargets(nn.Module):
    """Label rows as score (N, 1, H, W), location (N, 4, H, W), corner (N, 4, H, W) and presence (N, 1) targets.

    The location is 0 where no box's core lies, and where several do.
    """

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    @torch.no_grad()
    def forward(self, labels: Tensor, image: Tensor, score: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        boxes, classes = pad_labels(labels, image.shape[0], True)
        boxes = boxes * boxes.new_tensor([image.shape[3], image.shape[2]] * 2)
        x, y = cell_centres(score.shape[2], score.shape[3], self.stride, boxes)

        def paint(regions: Tensor, values: Tensor) -> Tensor:
            # A rectangle is the outer product of two masks, so one matrix product adds up all of an image's.
            columns = (regions[..., 0:1] <= x) & (x < regions[..., 2:3])
            rows = (regions[..., 1:2] <= y) & (y < regions[..., 3:4])
            return ((rows * values[..., None]).mT @ columns.float()).transpose(0, 1)

        real = (classes > 0).float()
        painted = paint(cores(boxes, self.stride), torch.cat([real[None], boxes.permute(2, 0, 1) * real]))
        count, edges = painted[:, :1], painted[:, 1:]
        distances = torch.stack(
            [x - edges[:, 0], y[:, None] - edges[:, 1], edges[:, 2] - x, edges[:, 3] - y[:, None]], 1
        )
        corners = paint(corner_regions(boxes), real)
        return count.clamp(max=1), distances.clamp(min=0) * (count == 1), corners.clamp(max=1), real.amax(1, True)


class DiceLoss(nn.Module):
    """1 - 2 sum(p t) / (sum(p) + sum(t)) over the batch, averaged over the channels."""

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        overlap, total = (terms.sum((0, 2, 3)) for terms in (predicted * target, predicted + target))
        return (1 - 2 * overlap / (total + 1e-6)).mean()


class IoULoss(nn.Module):
    """-log IoU of two location maps, averaged over the cells that have a target."""

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        cells = target.sum(1) > 0
        a, b = predicted.permute(0, 2, 3, 1)[cells], target.permute(0, 2, 3, 1)[cells]
        area_a, area_b, overlap = ((d[:, 0] + d[:, 2]) * (d[:, 1] + d[:, 3]) for d in (a, b, torch.minimum(a, b)))
        return -(overlap / (area_a + area_b - overlap) + 1e-6).log().sum() / max(len(a), 1)
