"""DetectionEvaluate: marks each detection as a true or a false positive."""

from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.files import locate
from converters.formats.schema import enum_name
from converters.layers.boxes import pairwise_iou
from converters.layers.registry import Layer, Translation, register_layer
from converters.layers.rows import DetectionRows, LabelRows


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
        found, truth = DetectionRows.of(detections), LabelRows.of(labels)
        truth = truth._replace(
            label=truth.label.clamp(max=1) if self.classes == 2 else truth.label,
            difficult=(truth.difficult != 0) & (not self.count_difficult),
        ).select(truth.image >= 0)
        foreground = [label for label in range(self.classes) if label != self.background]
        counts = [[-1, label, int(((truth.label == label) & ~truth.difficult).sum()), -1, -1] for label in foreground]
        rows = [detections.new_tensor(counts)]
        order = found.score.argsort(descending=True, stable=True)
        order = order[found.label[order].argsort(stable=True)]
        for image in found.image.unique():
            here = order[(found.image[order] == image) & (found.label[order] >= 0)]
            verdicts = self.judge(found.boxes[here], found.label[here], truth.select(truth.image == image))
            rows.append(torch.stack([found.image[here], found.label[here], found.score[here], *verdicts], 1))
            self.images_seen += 1
        return torch.cat(rows)[None, None]

    def judge(self, boxes: Tensor, labels: Tensor, truth: LabelRows) -> tuple[Tensor, Tensor]:
        """Which of one image's detections, given in falling order of score, are true and which false positives."""
        if not len(boxes) or not len(truth.boxes):
            return torch.zeros_like(labels), torch.ones_like(labels)
        overlaps = pairwise_iou(self.measured(boxes), self.measured(truth.boxes))
        best, box = overlaps.masked_fill(labels[:, None] != truth.label, -1).max(1)
        hit = best >= self.threshold
        claims = nn.functional.one_hot(box, len(truth.boxes)) * hit[:, None]
        first = hit & (claims.cumsum(0).gather(1, box[:, None])[:, 0] == 1)
        counted = ~(hit & truth.difficult[box])
        return first & counted, ~first & counted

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
    return Translation(build, [(1, 1, param.num_classes, 5)], onnx_form=None)
