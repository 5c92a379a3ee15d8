"""From GANet's maps to boxes. `prototxt2torch` copies this code, so it needs nothing but torch."""

import torch
from torch import Tensor, nn

from converters.layers import detection_rows, nms, pairwise_iou, standard_operator
from repro.families.ganet.maps import cell_centres, cores, corner_regions

MIN_CANDIDATE_LIMIT = 50_000  # on a large map the limit is half of the cells, more than the cores of a full car park
HALF_SUPPORT = 4  # a box that only this many cells agree on has its score halved


def region_means(maps: Tensor, regions: Tensor, stride: int) -> Tensor:
    """The mean of each of (C, H, W) maps over its own (C, K, 4) regions, from integral images."""
    integral = nn.functional.pad(maps.double().cumsum(1).cumsum(2), (1, 0, 1, 0))
    limit = regions.new_tensor([maps.shape[2], maps.shape[1]])
    edges = (regions / stride - 0.5).ceil()
    start = edges[..., :2].clamp(min=0).minimum(limit - 1)
    end = edges[..., 2:].maximum(start + 1).minimum(limit)
    (x1, y1), (x2, y2) = start.long().unbind(-1), end.long().unbind(-1)

    def at(y: Tensor, x: Tensor) -> Tensor:
        return integral.flatten(1).gather(1, y * integral.shape[2] + x)

    sums = at(y2, x2) - at(y1, x2) - at(y2, x1) + at(y1, x1)
    return (sums / (end - start).prod(-1)).float()


class CornerVoting(nn.Module):
    """Threshold at `mu`, suppress, then keep boxes with at least `kappa` corners of mean confidence above `epsilon`.

    The bottoms are the input and the maps; the top has DetectionOutput's rows. With `votes`, a second top holds
    each row's number of reliable corners.
    """

    def __init__(self, stride: int, mu: float, nms: float, epsilon: float, kappa: int, votes: bool = False) -> None:
        super().__init__()
        self.stride, self.mu, self.nms, self.epsilon, self.kappa, self.votes = stride, mu, nms, epsilon, kappa, votes

    def suppress(self, boxes: Tensor) -> Tensor:
        """The indices of the boxes that are kept. They come best first."""
        return nms(boxes, self.nms)

    def in_parts(self, boxes: Tensor) -> tuple[Tensor, ...]:
        """Parts so small that their overlaps with all candidates fit in the cache."""
        return boxes.split(32)

    def candidates(self, score: Tensor, location: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The merged boxes, best first, with their scores and whether each is real.

        No tensor in here is ever empty, which ONNX's operators handle badly: one box without area is always added.
        """
        cells = (score.flatten() >= self.mu).nonzero()[:, 0]
        x, y = cell_centres(score.shape[1], score.shape[2], self.stride, score)
        at_cells = [score.flatten()[cells], x[cells % score.shape[2]], y[cells // score.shape[2]]]
        columns = torch.cat([torch.stack(at_cells), location.flatten(1)[:, cells]])
        confidence, x, y, left, top, right, bottom = nn.functional.pad(columns, (0, 1)).unbind(0)
        boxes = torch.stack([x - left, y - top, x + right, y + bottom], 1).nan_to_num()
        # Dice drives all of a core's cells to 1. Those in the middle of their own box place it best, so they go first.
        balance = (left.minimum(right) / left.maximum(right) * top.minimum(bottom) / top.maximum(bottom)).sqrt()
        limit = torch.as_tensor(score.numel() // 2).clamp(min=MIN_CANDIDATE_LIMIT)
        order = (confidence * balance.nan_to_num()).argsort(descending=True, stable=True)[:limit]
        boxes, confidence = boxes[order], confidence[order]
        # Each survivor becomes the mean of the candidates that agree with it.
        terms = torch.cat([boxes, torch.ones_like(boxes[:, :1])], 1) * confidence[:, None]
        survivors = boxes[self.suppress(boxes)]
        sums = torch.cat([(pairwise_iou(part, boxes) > 0.5).float() @ terms for part in self.in_parts(survivors)])
        support = sums[:, 4]
        real = support > 0  # a box without area agrees with none
        merged = torch.where(real[:, None], sums[:, :4] / sums[:, 4:], 0)
        scores = (
            region_means(score, cores(merged, self.stride)[None], self.stride)[0] * support / (support + HALF_SUPPORT)
        )
        scores, order = scores.sort(descending=True, stable=True)
        return merged[order], scores, real[order]

    @torch.no_grad()
    def forward(
        self, data: Tensor, score: Tensor, location: Tensor, corners: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        extent = torch.tensor([data.shape[3], data.shape[2]] * 2, device=score.device)
        rows, votes = [], []
        for image in range(len(score)):
            boxes, scores, real = self.candidates(score[image].float(), location[image].float())
            reliable = torch.zeros_like(scores)
            if corners is not None:
                reliable += (region_means(corners[image], corner_regions(boxes), self.stride) > self.epsilon).sum(0)
            ids = boxes.new_tensor([image, 1]).expand(boxes.shape[0], 2)
            kept = (real & (reliable >= self.kappa)).nonzero()[:, 0]
            rows.append(torch.cat([ids, scores[:, None], boxes / extent], 1)[kept])
            votes.append(reliable[kept])
        detections = detection_rows(rows, len(score), location.float())
        return (detections, torch.cat(votes)) if self.votes else detections


class OnnxCornerVoting(CornerVoting):
    """The layer without loops over boxes, around ONNX's NonMaxSuppression. Its batch size is fixed."""

    def __init__(self, layer: CornerVoting) -> None:
        super().__init__(layer.stride, layer.mu, layer.nms, layer.epsilon, layer.kappa, layer.votes)

    def suppress(self, boxes: Tensor) -> Tensor:
        ranks = -torch.arange(boxes.shape[0]).float()
        operands = (boxes[None], ranks[None, None], torch.tensor([2**31]), torch.tensor([float(self.nms)]))
        return standard_operator("NonMaxSuppression", torch.zeros(1, 3, dtype=torch.long), *operands)[:, 2]

    def in_parts(self, boxes: Tensor) -> tuple[Tensor, ...]:
        return (boxes,)
