"""DetectionOutput, read so that its caps `top_k` and `keep_top_k` never lower a count unnoticed."""

import copy
import sys
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from converters.formats import Message
from repro.errors import ReproError
from repro.families.output import Found, Output, Run

MAX_CANDIDATES = 20_000  # of one class in one tile: several for each car of a full car park
PRIORS_AN_OBJECT = 16  # few objects have more confident candidates than this


class MultiBoxOutput(Output):
    """Where a cap may have dropped objects, the net runs again without the caps.

    A net of ours then gives that result. A user's net keeps its own, as in Caffe, and we say what was lost.
    """

    def __init__(self, definition: Message, layer: Message, ours: bool) -> None:
        super().__init__(definition, layer, ours)
        param = layer.detection_output_param
        if param.background_label_id != 0:
            raise ReproError(f"layer {layer.name!r}: background_label_id must be 0")
        self.classes, self.ours, self.reported = param.num_classes - 1, ours, False
        top_k = param.nms_param.top_k if param.nms_param.HasField("top_k") else -1
        self.top_k, self.keep_top_k = (cap if cap >= 0 else sys.maxsize for cap in (top_k, param.keep_top_k))
        self.variant = copy.deepcopy(definition)
        lifted = self.variant.layer[list(definition.layer).index(layer)].detection_output_param
        lifted.nms_param.top_k, lifted.keep_top_k = max(top_k, MAX_CANDIDATES), -1

    @staticmethod
    def lift_caps(layer: Message) -> None:
        layer.detection_output_param.nms_param.top_k = layer.detection_output_param.keep_top_k = -1

    def read(self, blobs: Mapping[str, Tensor], threshold: float, run_variant: Run) -> Found:
        found = super().read(blobs, threshold, run_variant)
        if self.reported or not self._may_be_capped(found, min(threshold, 0.5) if self.ours else threshold):
            return found
        uncapped = super().read(run_variant(), threshold, run_variant)
        if self.ours:
            return uncapped
        kept, every = ((each.scores > threshold).sum() for each in (found, uncapped))
        if kept < every and not self.reported:
            self.reported = True
            print(
                f"The prototxt's top_k or keep_top_k was reached: it kept {kept:,} of a frame's {every:,} objects. "
                "Raise both in its DetectionOutput layer to count them all.",
                file=sys.stderr,
            )
        return found

    def _may_be_capped(self, found: Found, threshold: float) -> bool:
        """A cap drops the lowest scores. So it has cost nothing if scores below the threshold are left."""
        if len(found) >= self.keep_top_k and (found.scores > threshold).all():
            return True
        crowded = np.flatnonzero(np.bincount(found.labels) * PRIORS_AN_OBJECT >= self.top_k)
        return any((found.scores[found.labels == label] > threshold).all() for label in crowded)
