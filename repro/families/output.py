"""From the blobs of a deploy net's output layer to boxes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from converters.formats import Message
from converters.layers import DetectionRows
from repro.data.dataset import Detections

Run = Callable[[], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Found:
    """Detections, with what the output layer knows about each. Indexing selects among them, as in NumPy."""

    boxes: np.ndarray  # (k, 4) float32: xmin, ymin, xmax, ymax
    labels: np.ndarray  # (k,) int64, from 1
    scores: np.ndarray  # (k,) float32
    votes: np.ndarray  # (k,) int64: GANet's number of reliable corners; 0 from a net that does not vote

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Found":
        return Found(*(values[chosen] for values in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence["Found"]) -> "Found":
        return Found(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def best_first(self) -> "Found":
        return self[np.argsort(-self.scores, kind="stable")]

    def detections(self) -> Detections:
        return Detections(self.boxes, self.labels, self.scores)


class Output:
    """Reads an output layer whose first top holds rows like those of SSD's DetectionOutput.

    It is made before the net is, so a subclass may edit `definition`. `ours` is false for a user's own prototxt, which
    must give what it gives in Caffe.
    """

    classes = 1  # without the background
    variant: Message | None = None  # another definition of the net, which `read` may run on the same input
    min_votes: int | None = None  # the votes that a detection needs; None where the net does not vote

    def __init__(self, definition: Message, layer: Message, ours: bool) -> None:
        self.tops = list(layer.top)

    @staticmethod
    def lift_caps(layer: Message) -> None:
        """Edit the output layer so that one pass gives every detection, however many there are, as an export needs."""

    def read(self, blobs: Mapping[str, Tensor], threshold: float, run_variant: Run) -> Found:
        """One image's detections, with corners as fractions of the input. Those above `threshold` will be counted."""
        rows = DetectionRows.of(blobs[self.tops[0]].cpu())
        labels = rows.label.long().numpy()
        found = Found(rows.boxes.numpy(), labels, rows.score.numpy(), np.zeros_like(labels))
        return found[labels > 0]  # an image without detections has one row of -1
