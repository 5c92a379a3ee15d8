"""RegionLoss: YOLOv2's objective, as the fork caffe-yolov2 has it."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from converters.layers.boxes import pairwise_iou
from converters.layers.registry import Layer, Translation, register_layer
from converters.layers.yolo import Anchors, anchor_pairs, by_anchor, corners_of, decode_cells, require_heads

MOST_BOXES = 30
WARM_UP_IMAGES = 12800  # until it has seen so many, every cell is also drawn towards its anchors


@dataclass(eq=False)
class RegionLoss(nn.Module):
    """Takes a head's map and, for each image, 30 rows of class, centre x, y, width and height, padded with zeros.

    As in Darknet, the gradient is defined directly, and the loss's value is the sum of its squares.
    """

    anchors: Anchors
    match_anchors: bool  # choose a box's anchor by the anchors' sizes, not by the predicted ones
    ignore_overlap: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    coord_scale: float

    def __post_init__(self) -> None:
        super().__init__()
        self.calls = 0

    def forward(self, head: Tensor, labels: Tensor) -> Tensor:
        cells = by_anchor(head, self.anchors)
        with torch.no_grad():
            predicted, truths = decode_cells(cells, self.anchors), labels.reshape(len(cells), MOST_BOXES, 5)
            warming_up = self.calls < WARM_UP_IMAGES // len(cells)
            gradient = torch.stack(
                [self.gradient(*each, warming_up) for each in zip(cells, predicted, truths, strict=True)]
            )
        self.calls += 1
        linear = (cells * gradient).sum() / len(cells)
        return gradient.square().sum() + (linear - linear.detach())

    def gradient(self, cells: Tensor, predicted: Tensor, truths: Tensor, warming_up: bool) -> Tensor:
        """The gradient for one image's (H, W, A, 5 + classes) cells."""
        gradient, objectness = torch.zeros_like(cells), cells[..., 4].sigmoid()
        slope, grid = objectness * (1 - objectness), cells.new_tensor(cells.shape[1::-1])
        boxes = truths[:, 1:] * (truths[:, 1:2] != 0).cumprod(0)  # a row whose x is 0 ends the list
        overlap = pairwise_iou(corners_of(predicted).flatten(0, 2), corners_of(boxes)).amax(1).reshape(slope.shape)
        gradient[..., 4] = torch.where(overlap > self.ignore_overlap, 0, self.noobject_scale * objectness * slope)
        if warming_up:
            gradient[..., :4] = 0.01 * self.box_gradient(cells, cells.new_tensor([0.5, 0.5, 0, 0]))
        anchors = cells.new_tensor(self.anchors)
        for truth in truths[(truths[:, 3] != 0).cumprod(0).bool()]:
            centre, size = truth[1:3] * grid, truth[3:] * grid
            column, row = centre.long().tolist()
            rivals = anchors if self.match_anchors else predicted[row, column, :, 2:] * grid
            shared = torch.minimum(rivals, size).prod(1)
            best = int((shared / (rivals.prod(1) + size.prod() - shared)).argmax())
            own, cell = (row, column, best), cells[row, column, best]
            target = torch.cat([centre.frac(), (size / anchors[best]).log()])
            gradient[own][:4] = self.coord_scale * self.box_gradient(cell, target)
            gradient[own][4] = self.object_scale * (objectness[own] - 1) * slope[own]
            wanted = torch.arange(len(cell) - 5, device=cell.device) == truth[0].long()
            gradient[own][5:] = self.class_scale * (cell[5:].softmax(0) - wanted.float())
        return gradient

    def box_gradient(self, cells: Tensor, target: Tensor) -> Tensor:
        position = cells[..., :2].sigmoid()
        return torch.cat([(position - target[:2]) * position * (1 - position), cells[..., 2:4] - target[2:]], -1)


@register_layer("RegionLoss", bottoms=2, loss=True, note="YOLOv2's loss, from caffe-yolov2.")
def region_loss(layer: Layer) -> Translation:
    param = layer.proto.region_loss_param
    layer.refuse(param, "coords", "softmax_tree", "class_map")
    require_heads(layer, 1, param.num, param.num_class)
    cause = f"needs {MOST_BOXES} x 5 label values for each image, not {layer.shapes[1]}"
    layer.require(math.prod(layer.shapes[1][1:]) == 5 * MOST_BOXES, cause)
    scales = {name: getattr(param, name) for name in ("object_scale", "noobject_scale", "class_scale", "coord_scale")}
    anchors = anchor_pairs(layer, param.biases, range(param.num))
    build = partial(RegionLoss, anchors, match_anchors=bool(param.bias_match), ignore_overlap=param.thresh, **scales)
    return Translation(build, [()], onnx_form=None)
