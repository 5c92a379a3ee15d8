"""DetectionEvaluate: which detections are true."""

from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.files import locate
from converters.formats.schema import enum_name
from converters.layers.boxes import pairwise_iou
from converters.layers.registry import Layer, Translation, register_layer


class DetectionEvaluate(nn.Module):
    """Gives (1, 1, R, 5): (-1, class, boxes, -1, -1) for each class, then (image, class, score, tp, fp) rows.

    `sizes` holds each test image's (height, width) in turn, and makes the comparison one in pixels. `missing` names
    a size file that was not found: the net loads without it, but this layer cannot run.
    """

    def __init__(
        self,
        classes: int,
        background: int,
        threshold: float,
        count_difficult: bool,
        sizes: tuple[tuple[int, int], ...] = (),
        missing: str = "",
    ) -> None:
        super().__init__()
        self.classes, self.background, self.threshold = classes, background, threshold
        self.count_difficult, self.sizes, self.missing = count_difficult, sizes, missing
        self.images_seen = 0

    @torch.no_grad()
    def forward(self, detections: Tensor, labels: Tensor) -> Tensor:
        if self.missing:
            raise ValueError(f"name_size_file {self.missing!r} was not found")
        detections, labels = detections.reshape(-1, 7), labels.reshape(-1, 8)
        labels = labels[labels[:, 0] >= 0]
        classes = labels[:, 1].clamp(max=1) if self.classes == 2 else labels[:, 1]
        ignored = (labels[:, 7] != 0) & (not self.count_difficult)
        foreground = [label for label in range(self.classes) if label != self.background]
        counts = [[-1, label, int(((classes == label) & ~ignored).sum()), -1, -1] for label in foreground]
        rows = [detections.new_tensor(counts)]
        for image in detections[:, 0].unique():
            found = detections[(detections[:, 0] == image) & (detections[:, 1] >= 0)]
            found = found[found[:, 2].argsort(descending=True, stable=True)]
            found = found[found[:, 1].argsort(stable=True)]
            here = labels[:, 0] == image
            rows.append(self.judge(found, labels[here, 3:7], classes[here], ignored[here]))
            self.images_seen += 1
        return torch.cat(rows)[None, None]

    def judge(self, found: Tensor, boxes: Tensor, classes: Tensor, ignored: Tensor) -> Tensor:
        if not len(boxes) or not len(found):
            return torch.cat([found[:, :3], found.new_tensor([0, 1]).expand(len(found), 2)], 1)
        overlaps = pairwise_iou(self.measured(found[:, 3:]), self.measured(boxes))
        best, box = overlaps.masked_fill(found[:, 1:2] != classes, -1).max(1)
        hit = best >= self.threshold
        claims = nn.functional.one_hot(box, len(boxes)) * hit[:, None]
        first = hit & (claims.cumsum(0).gather(1, box[:, None])[:, 0] == 1)
        counted = ~(hit & ignored[box])
        return torch.cat([found[:, :3], torch.stack([first & counted, ~first & counted], 1)], 1)

    def measured(self, boxes: Tensor) -> Tensor:
        if not self.sizes:
            return boxes
        height, width = self.sizes[self.images_seen % len(self.sizes)]
        return boxes.clamp(0, 1) * boxes.new_tensor([width, height] * 2) + boxes.new_tensor([0, 0, 1, 1])


@register_layer("DetectionEvaluate", bottoms=2)
def detection_evaluate(layer: Layer) -> Translation:
    param = layer.proto.detection_evaluate_param
    layer.require(0 < param.num_classes < 1 << 20, "needs num_classes, below 2 ** 20")
    layer.require(enum_name(param.resize_param, "resize_mode") == "WARP", "resize_param supports WARP only")
    path = locate(param.name_size_file, layer.path.parent)
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path else []
    build = partial(
        DetectionEvaluate,
        classes=param.num_classes,
        background=param.background_label_id,
        threshold=param.overlap_threshold,
        count_difficult=param.evaluate_difficult_gt,
        sizes=tuple((int(height), int(width)) for *_, height, width in map(str.split, filter(str.strip, lines))),
        missing="" if path else param.name_size_file,
    )
    return Translation(build, [(1, 1, param.num_classes, 5)])
