"""DetectionOutput that decodes only the priors that can give a detection, and suppresses natively."""

from dataclasses import dataclass

import torch
from torch import Tensor

from converters.fast.cpu.kernels.boxes import nms
from converters.layers.boxes import split_priors
from converters.layers.detection_output import DetectionOutput, detection_rows


def _best_first(scores: Tensor, threshold: float, most: int | None) -> Tensor:
    """Return the indices of up to `most` scores above the threshold; of equal ones the first comes first."""
    passing = scores > threshold
    if most and int(passing.sum()) > most:  # sorting is far dearer than selecting
        passing &= scores >= scores.masked_fill(~passing, threshold).topk(most, sorted=False).values.min()
    candidates = passing.nonzero()[:, 0]
    return candidates[scores[candidates].argsort(descending=True, stable=True)[:most]]


@dataclass(eq=False)
class SparseDetectionOutput:
    """Gives the same detections as `layer`. On a GPU, only the boxes that pass its threshold are copied to the CPU."""

    layer: DetectionOutput

    @staticmethod
    def suits(layer: DetectionOutput) -> bool:
        """Tell whether the layer never reports a prior that the ARM rejects, so that such priors may be skipped."""
        return layer.background == 0 and layer.confidence_threshold >= 0

    def __call__(self, loc: Tensor, conf: Tensor, priors: Tensor, *arm: Tensor) -> Tensor:
        anchors = torch.stack(split_priors(priors))
        by_prior = [x.reshape(len(loc), anchors.shape[1], -1) for x in (loc, conf, *arm)]
        rows = [self._image(image, anchors, *(x[image] for x in by_prior)) for image in range(len(loc))]
        return detection_rows(rows, len(loc), rows[0]).to(loc.device)

    def _image(self, image: int, anchors: Tensor, loc: Tensor, conf: Tensor, *arm: Tensor) -> Tensor:
        layer, threshold = self.layer, self.layer.confidence_threshold
        scores = conf.reshape(len(loc), layer.classes).T[1:].contiguous()
        passing = (scores > threshold).any(0)
        if arm:
            passing &= ~(arm[0][:, 1] < layer.objectness_threshold)
        alive = passing.nonzero()[:, 0]
        scores = scores.index_select(1, alive).cpu()
        ranked = [_best_first(row, threshold, layer.top_k) for row in scores]
        chosen = alive[torch.cat([alive[:0].cpu(), *ranked]).to(alive.device)]
        if not len(chosen):
            return scores.new_zeros(0, 7)
        loc, conf, *rest = (x.index_select(0, chosen)[None] for x in (loc, conf, *arm))
        boxes = layer.decode(loc, conf, anchors[None, :, chosen], *rest)[0][0].cpu()
        found = []
        for label, (order, own) in enumerate(
            zip(ranked, boxes.split([len(order) for order in ranked]), strict=True), 1
        ):
            if len(order):
                corners = own[:, label % own.shape[1]]
                kept = nms(corners, layer.nms_threshold, layer.eta)
                ids = corners.new_tensor([image, label]).expand(len(kept), 2)
                found.append(torch.cat([ids, scores[label - 1, order[kept], None], corners[kept]], 1))
        rows = torch.cat(found)
        return rows[_best_first(rows[:, 2], threshold, layer.keep_top_k).sort().values]
