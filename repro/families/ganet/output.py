"""CornerVoting, read so that one forward pass serves every kappa."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from torch import Tensor

from converters.formats import Message
from repro.families.output import Found, Output, Run


class VotingOutput(Output):
    """Where the layer also gives each box's votes, it keeps all boxes, and its kappa becomes `min_votes`."""

    def __init__(self, definition: Message, layer: Message, ours: bool) -> None:
        super().__init__(definition, layer, ours)
        if len(self.tops) > 1:
            settings = json.loads(layer.python_param.param_str)
            self.min_votes = settings["kappa"]
            layer.python_param.param_str = json.dumps(settings | {"kappa": 0})

    def read(self, blobs: Mapping[str, Tensor], threshold: float, run_variant: Run) -> Found:
        found = super().read(blobs, threshold, run_variant)
        if self.min_votes is None:
            return found
        return replace(found, votes=blobs[self.tops[1]].cpu().numpy().astype(np.int64))
