"""Training images that are more varied than their few sources: rotated views, with vehicles and decoys pasted in."""

from collections.abc import Sequence

import numpy as np

from repro.data.collages.light import relit
from repro.data.collages.pasting import paste_clutter, paste_row
from repro.data.collages.views import SIDE, Source, View, empty_view, rotated_view

__all__ = ["CAR", "SIDE", "Source", "collage"]

CAR = 26  # the root of a typical car's box, in a collage's pixels


def collage(grounds: Sequence[Source], donors: Sequence[Source], rng: np.random.Generator) -> View:
    """A view of one of `grounds`, with rows of vehicles from `donors`, in another light."""
    car = CAR * np.exp(rng.normal(0, 0.15))
    ground = grounds[int(rng.integers(len(grounds)))]
    # Ground at other scales shows the net which of its details are no vehicles.
    view = empty_view(ground, car * rng.uniform(1, 4), rng) if rng.random() < 0.25 else None
    view = view or rotated_view(ground, car, rng)
    for _ in range(rng.poisson(3)):
        paste_clutter(view, car, rng)
    for _ in range(rng.poisson(1.5)):
        paste_row(view, donors, car, rng)
    return View(relit(view.image, rng), view.boxes)
