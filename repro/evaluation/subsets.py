"""The parts of a test split that are scored apart, and the classes that enter each mean."""

from collections.abc import Mapping, Sequence

import numpy as np

from repro.data.dataset import Sample

# A class is rare if it has fewer boxes than this, and also less than this share of the commonest class's.
RARE_BOXES, RARE_SHARE = 200, 0.1
SIZE_ATTRIBUTE = "object_size"
SIZES = ("small", "medium", "large")
SIZE_LIMITS = (32, 96)  # COCO's, for the root of a box's area in the image's pixels


def frequent_classes(boxes: Mapping[str, int]) -> list[str]:
    """Return the classes that have enough boxes for a mean. On a few boxes, one miss moves an AP by many points."""
    least = min(RARE_BOXES, RARE_SHARE * max(boxes.values(), default=0))
    return [name for name, count in boxes.items() if count and count >= least]


def size_numbers(areas: np.ndarray) -> np.ndarray:
    """Return the index in SIZES for each box area."""
    return np.searchsorted(np.square(SIZE_LIMITS), areas, "right")


def attribute_masks(samples: Sequence[Sample]) -> dict[str, dict[str, np.ndarray]]:
    """Return a mask of the images for each value of each attribute, sorted by name."""
    members: dict[tuple[str, str], list[int]] = {}
    for index, sample in enumerate(samples):
        for pair in sample.attribute_values():
            members.setdefault(pair, []).append(index)
    masks: dict[str, dict[str, np.ndarray]] = {}
    for (attribute, value), indices in sorted(members.items()):
        masks.setdefault(attribute, {})[value] = np.bincount(indices, minlength=len(samples)) > 0
    return masks
