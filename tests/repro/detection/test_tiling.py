import numpy as np
import pytest

from repro.detection.tiling import merge, tiles
from repro.families import Found


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize("size", [(1000, 700), (321, 2000), (900, 100)])
def test_each_object_is_found_once_and_whole(size, shrink):
    rng = np.random.default_rng(0)
    starts = np.array([(x, y) for x in range(0, size[0] - 50, 53) for y in range(0, size[1] - 50, 53)])
    boxes = np.hstack([starts, starts + rng.integers(15, 51, starts.shape)]).astype(np.float32)
    places, found = tiles(size, (320, 240), object_size=50, shrink=shrink), []
    for x, y in places:
        # A detector sees the pieces on a tile's edge too, and each tile places a box a little differently.
        seen = boxes.clip([x.start, y.start] * 2, [x.end, y.end] * 2)
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(1)]
        seen, ones = np.float32(seen + rng.uniform(-1, 1, seen.shape)), np.ones(len(seen), int)
        found.append(Found(seen, ones, rng.random(len(seen)), ones))
    merged = merge(found, places)
    assert len(merged) == len(boxes)
    assert np.abs(merged.boxes[:, None] - boxes).max(2).min(0).max() <= 1.01
