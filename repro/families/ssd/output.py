"""DetectionOutput, read so that its caps `top_k` and `keep_top_k` never lower a count unnoticed."""

import sys
from collections.abc import Mapping

from torch import Tensor

from converters.formats import Message
from repro.errors import ReproError
from repro.families.output import Found, Output, read_rows

# Of one class in one tile. A tile packed with cars has half as many confident priors; the bound is for untrained nets.
MAX_CANDIDATES = 60_000
CREDIBLE = 0.05  # keep_top_k drops no detection above this score
_UNCAPPED = "detections_without_caps"


class MultiBoxOutput(Output):
    """In our nets the caps are lifted. A user's net keeps them, and a second output layer shows what they cost."""

    def __init__(self, definition: Message, layer: Message, ours: bool) -> None:
        super().__init__(definition, layer, ours)
        param = layer.detection_output_param
        if param.background_label_id != 0:
            raise ReproError(f"layer {layer.name!r}: background_label_id must be 0")
        self.classes, self.ours, self.reported = param.num_classes - 1, ours, False
        self.keep_top_k = param.keep_top_k if param.keep_top_k >= 0 else sys.maxsize
        if not ours:
            definition.layer.append(layer)
            layer = definition.layer[-1]
            layer.name = layer.top[0] = _UNCAPPED
            param = layer.detection_output_param
            param.confidence_threshold = max(param.confidence_threshold, CREDIBLE)
        param.nms_param.top_k, param.keep_top_k = MAX_CANDIDATES, -1

    def read(self, blobs: Mapping[str, Tensor], threshold: float) -> Found:
        found = super().read(blobs, threshold)
        if self.ours:
            return found.best_first()[: max(self.keep_top_k, (found.scores > min(threshold, CREDIBLE)).sum())]
        kept, all_found = ((each.scores > threshold).sum() for each in (found, read_rows(blobs[_UNCAPPED])))
        if kept < all_found and not self.reported:
            self.reported = True
            print(
                f"The prototxt's top_k or keep_top_k was reached: it kept {kept:,} of a frame's {all_found:,} objects. "
                "Raise both in its DetectionOutput layer to count them all.",
                file=sys.stderr,
            )
        return found
