"""Training images that are more varied than their few sources: rotated views, with vehicles and decoys pasted in."""

from collections.abc import Sequence

import cv2
import numpy as np

from repro.data.collages.light import relit
from repro.data.collages.pasting import paste_clutter, paste_rows
from repro.data.collages.views import SIDE, Source, View, empty_view, rotated_view

__all__ = ["CAR", "SIDE", "Source", "collage"]

CAR = 26  # the root of a typical car's box, in a collage's pixels


def collage(grounds: Sequence[Source], donors: Sequence[Source], rng: np.random.Generator) -> View:
    """A view of one of `grounds`, with rows of vehicles from `donors`, in another light."""
    stretch = rng.uniform(1, 1.45) if rng.random() < 0.3 else 1
    car = CAR * np.exp(rng.normal(0, 0.22)) / stretch**0.5
    ground = grounds[int(rng.integers(len(grounds)))]
    # Ground at other scales shows the net which of its details are no vehicles.
    view = empty_view(ground, car * rng.uniform(1, 4), rng) if rng.random() < 0.25 else None
    view = view or rotated_view(ground, car, rng)
    for _ in range(rng.poisson(3)):
        paste_clutter(view, car, rng)
    for _ in range(rng.poisson(1.5)):
        paste_rows(view, donors, car, rng)
    view = _foreshortened(view, stretch)
    return View(relit(view.image, rng), view.boxes)


def _foreshortened(view: View, stretch: float) -> View:
    """The view as a tilted camera has it: wider by `stretch`, and cut off at the right."""
    width = round(SIDE * stretch)
    boxes = view.boxes * ([width / SIDE, 1] * 2)
    return View(
        cv2.resize(view.image, (width, SIDE), interpolation=cv2.INTER_CUBIC)[:, :SIDE], boxes[boxes[:, 0] < SIDE]
    )
