import numpy as np

from repro.data.ignored_regions import half_ignored


def test_equals_counting_the_pixels_of_a_mask():
    random, (width, height) = np.random.default_rng(0), (60, 40)
    sized = np.hstack([random.integers(0, (width, height), (305, 2)), random.integers(1, 25, (305, 2))])
    mask = np.zeros((height + 1, width + 1), bool)  # counted from 1
    for x, y, w, h in np.maximum(sized[:5], 1):
        mask[y : y + h + 1, x : x + w + 1] = True
    expected = [
        2 * mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() >= w * h for x, y, w, h in np.maximum(sized[5:], 1)
    ]
    boxes = np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]]).astype(np.float32)
    assert half_ignored(boxes[5:], boxes[:5], (width, height)).tolist() == expected
    assert 20 < sum(expected) < 280
