"""GANet's own layer types. Their settings are JSON in python_param.param_str.

A map's cell (i, j) stands for the pixel position ((j + 0.5) stride, (i + 0.5) stride). A location is the distances
from there to the box's left, top, right and bottom edges. Corners go top-left, top-right, bottom-left, bottom-right.
"""

import json
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.layers import Layer, Translation, register_layer
from converters.layers.boxes import nms, pairwise_iou
from converters.layers.detection_output import detection_rows
from converters.layers.matching import pad_labels

SHRINK = 0.3
MAX_CANDIDATES = 50_000
HALF_SUPPORT = 4  # a box that only this many cells agree on has its score halved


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


def region_means(maps: Tensor, regions: Tensor, stride: int) -> Tensor:
    """The mean of each of (C, H, W) maps over its own (C, K, 4) regions, from integral images."""
    integral = nn.functional.pad(maps.double().cumsum(1).cumsum(2), (1, 0, 1, 0))
    limit = regions.new_tensor([maps.shape[2], maps.shape[1]])
    edges = (regions / stride - 0.5).ceil()
    start = edges[..., :2].clamp(min=0).minimum(limit - 1)
    end = edges[..., 2:].maximum(start + 1).minimum(limit)
    (x1, y1), (x2, y2) = start.long().unbind(-1), end.long().unbind(-1)
    c = torch.arange(len(maps), device=maps.device)[:, None]
    sums = integral[c, y2, x2] - integral[c, y1, x2] - integral[c, y2, x1] + integral[c, y1, x1]
    return (sums / (end - start).prod(-1)).float()


class CornerVoting(nn.Module):
    """Threshold at `mu`, suppress, then keep boxes with at least `kappa` corners of mean confidence above `epsilon`.

    The bottoms are the input and the maps; the top has DetectionOutput's rows. With `votes`, a second top holds
    each row's number of reliable corners.
    """

    def __init__(self, stride: int, mu: float, nms: float, epsilon: float, kappa: int, votes: bool = False) -> None:
        super().__init__()
        self.stride, self.mu, self.nms, self.epsilon, self.kappa, self.votes = stride, mu, nms, epsilon, kappa, votes

    def candidates(self, score: Tensor, location: Tensor) -> tuple[Tensor, Tensor]:
        i, j = (score[0] >= self.mu).nonzero(as_tuple=True)
        x, y = cell_centres(score.shape[1], score.shape[2], self.stride, score)
        left, top, right, bottom = location[:, i, j]
        boxes = torch.stack([x[j] - left, y[i] - top, x[j] + right, y[i] + bottom], 1).nan_to_num()
        # Dice drives all of a core's cells to 1. Those in the middle of their own box place it best, so they go first.
        balance = (left.minimum(right) / left.maximum(right) * top.minimum(bottom) / top.maximum(bottom)).sqrt()
        order = (score[0, i, j] * balance.nan_to_num()).argsort(descending=True, stable=True)[:MAX_CANDIDATES]
        boxes, confidence = boxes[order], score[0, i, j][order]
        # Each survivor becomes the mean of the candidates that agree with it.
        terms = torch.cat([boxes, torch.ones_like(boxes[:, :1])], 1) * confidence[:, None]
        survivors = boxes[nms(boxes, self.nms)]
        sums = torch.cat([(pairwise_iou(part, boxes) > 0.5).float() @ terms for part in survivors.split(32)])
        sums = sums[sums[:, 4] > 0]  # a box without area agrees with none
        merged, support = sums[:, :4] / sums[:, 4:], sums[:, 4]
        scores = (
            region_means(score, cores(merged, self.stride)[None], self.stride)[0] * support / (support + HALF_SUPPORT)
        )
        scores, order = scores.sort(descending=True, stable=True)
        return merged[order], scores

    @torch.no_grad()
    def forward(
        self, data: Tensor, score: Tensor, location: Tensor, corners: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        extent = torch.tensor([data.shape[3], data.shape[2]] * 2, device=score.device)
        rows, votes = [], []
        for image in range(len(score)):
            boxes, scores = self.candidates(score[image].float(), location[image].float())
            reliable = torch.zeros_like(scores)
            if corners is not None:
                reliable += (region_means(corners[image], corner_regions(boxes), self.stride) > self.epsilon).sum(0)
            ids = boxes.new_tensor([image, 1]).expand(len(boxes), 2)
            rows.append(torch.cat([ids, scores[:, None], boxes / extent], 1)[reliable >= self.kappa])
            votes.append(reliable[reliable >= self.kappa])
        detections = detection_rows(rows, len(score), location.float())
        return (detections, torch.cat(votes)) if self.votes else detections


def settings(layer: Layer, *names: str) -> dict[str, Any]:
    values = json.loads(layer.proto.python_param.param_str or "{}")
    layer.require(isinstance(values, dict) and set(values) == set(names), f"param_str must give {', '.join(names)}")
    return values


@register_layer("GANetData", bottoms=0, tops=2)
def ganet_data(layer: Layer) -> Translation:
    side = layer.proto.transform_param.crop_size
    return Translation(None, [(layer.proto.data_param.batch_size, 3, side, side), (1, 1, 1, 8)])


@register_layer("GANetTargets", bottoms=3, tops=4)
def ganet_targets(layer: Layer) -> Translation:
    batch, _, *size = layer.image_shape(2)
    shapes = [(batch, channels, *size) for channels in (1, 4, 4)]
    return Translation(partial(GANetTargets, **settings(layer, "stride")), [*shapes, (batch, 1)])


@register_layer("DiceLoss", "IoULoss", bottoms=2, loss=True)
def map_loss(layer: Layer) -> Translation:
    layer.require(layer.image_shape() == layer.shapes[1], f"the bottoms differ in shape: {list(layer.shapes)}")
    return Translation(partial(DiceLoss if layer.proto.type == "DiceLoss" else IoULoss), [()])


@register_layer("CornerVoting", bottoms=(3, 4), tops=(1, 2))
def corner_voting(layer: Layer) -> Translation:
    values, tops = settings(layer, "stride", "mu", "nms", "epsilon", "kappa"), len(layer.proto.top)
    layer.require(len(layer.shapes) == 4 or not values["kappa"], "kappa needs the corner maps as a fourth bottom")
    return Translation(partial(CornerVoting, **values, votes=tops == 2), [(1, 1, 1, 7), (1,)][:tops])
