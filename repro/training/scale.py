"""The scale at which a run trains, chosen from the sizes of the training boxes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.verification import missing_boxes, raise_first
from repro.preprocessing import MAX_FACTOR, SIMILAR, TILE, Preprocessing, TrainedScale, box_sizes, similar_sizes
from repro.recipe import Augmentation

ENOUGH_BOXES = 30  # for the frames of one size to get a factor of their own
LEAST_SPREAD = (0.75, 1.33)  # every recipe's augmentation covers about this much


def fit_preprocessing(dataset: Dataset, steps: Preprocessing, wanted: Augmentation | None) -> Preprocessing:
    """Complete `steps`, which has the pixel values and any warp, with the scale. Without `wanted`, `resize` stays."""
    raise_first(missing_boxes(dataset))
    groups = _by_frame_size(dataset.train)
    factors = _factors(groups, wanted) or dict.fromkeys(groups, steps.resize)
    usual, resize = next(iter(factors.items()))
    frames = tuple((*size, round(factor / resize, 3)) for size, factor in factors.items())
    tile = usual if steps.size else (round(TILE / resize),) * 2
    steps = replace(steps, frame=tile, resize=resize, trained=TrainedScale(1, LEAST_SPREAD, frames))

    labelled = [sample for sample in dataset.train if len(sample.boxes)]
    to_net = {size: steps.factors(size, steps.usual_zoom(size)) for size in {each.size for each in labelled}}
    boxes = [sample.boxes * np.tile(to_net[sample.size], 2) for sample in labelled]
    all_boxes = np.concatenate(boxes)
    median = float(np.median(box_sizes(all_boxes)))
    by_image = [np.median(box_sizes(own)) / median for own in boxes]
    low, high = np.quantile(by_image, [0.005, 0.995]).round(3).tolist()
    spread = min(low, LEAST_SPREAD[0]), max(high, LEAST_SPREAD[1])
    lengths = ((all_boxes[:, 2:] - all_boxes[:, :2]) / steps.factors(usual, 1)).max(1)
    trained = TrainedScale(round(median, 2), spread, frames)
    return replace(steps, object_size=int(np.quantile(lengths, 0.99)), trained=trained)


def _by_frame_size(samples: Sequence[Sample]) -> dict[tuple[int, int], list[np.ndarray]]:
    """Each image's box sizes, grouped by frame size with the most common first. One size usually means one camera."""
    groups: dict[tuple[int, int], list[np.ndarray]] = {}
    members = {}
    for size, _ in Counter(sample.size for sample in samples).most_common():
        leader = next((known for known in groups if similar_sizes(known, size)), (int(size[0]), int(size[1])))
        members[size] = groups.setdefault(leader, [])
    for sample in samples:
        members[sample.size].append(box_sizes(sample.boxes))
    return groups


def _factors(
    groups: dict[tuple[int, int], list[np.ndarray]], wanted: Augmentation | None
) -> dict[tuple[int, int], float]:
    """The factor by which frames of each size are resized. Those of a size that is left out go by the first."""
    if wanted and wanted.longer_side:
        return {size: wanted.longer_side / max(size) for size in groups}
    if not wanted or not wanted.object_size:
        return {}
    sizes = {size: np.concatenate(group) for size, group in groups.items()}
    large = {size: own for size, own in sizes.items() if len(own) >= ENOUGH_BOXES}
    medians = {size: np.median(own) for size, own in large.items()} or dict.fromkeys(
        sizes, np.median(np.concatenate(list(sizes.values())))
    )
    factors = {size: min(round(wanted.object_size / float(median), 3), MAX_FACTOR) for size, median in medians.items()}
    # Resampling blurs, so it is skipped where it would hardly change the size.
    return {size: 1 if 1 / SIMILAR < factor < SIMILAR else factor for size, factor in factors.items()}
