"""What a data set holds and what is doubtful about it, as tables and lines."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from repro.data.coverage import has_anchor
from repro.data.dataset import Dataset, Sample
from repro.data.verification import Inspection
from repro.preprocessing import box_sizes


def split_table(dataset: Dataset) -> Table:
    table = _table("split", "images", "without boxes", "boxes", "difficult", "ignored regions", "sequences")
    for name, samples in (("train", dataset.train), ("test", dataset.test)):
        counts = (
            len(samples),
            sum(not len(sample.boxes) for sample in samples),
            sum(len(sample.boxes) for sample in samples),
            sum(np.count_nonzero(sample.difficult) for sample in samples),
            sum(len(sample.ignore) for sample in samples),
            len(_sequences(samples)),
        )
        table.add_row(name, *(f"{count:,}" for count in counts))
    return table


def class_table(dataset: Dataset, input_size: int) -> Table:
    table = _table("class", "train", "test", "size in the image", f"size at {input_size}", "matched")
    samples = [*dataset.train, *dataset.test]
    boxes = np.concatenate([sample.boxes for sample in samples])
    labels = np.concatenate([sample.labels for sample in samples])
    image_sizes = np.repeat([sample.size * 2 for sample in samples], [len(sample.boxes) for sample in samples], 0)
    warped = boxes * input_size / image_sizes
    matched = has_anchor(warped, input_size)
    in_train = np.arange(len(boxes)) < sum(len(sample.boxes) for sample in dataset.train)
    rows = [(name, labels == label) for label, name in enumerate(dataset.classes, 1)]
    for name, chosen in [*rows, ("all", labels > 0)] if len(rows) > 1 else rows:
        counts = [f"{np.count_nonzero(chosen & split):,}" for split in (in_train, ~in_train)]
        facts = [_sizes(boxes[chosen]), _sizes(warped[chosen]), f"{matched[chosen].mean():.0%}"] if chosen.any() else []
        table.add_row(Text(name), *counts, *facts)
    return table


def class_table_key(input_size: int) -> str:
    return (
        "size: the root of a box's area in pixels, as median (5th-95th percentile).\n"
        "matched: boxes with IoU 0.5 or more to one of BDIG-Net's anchors, in a frame that is warped to\n"
        f"{input_size}x{input_size} as in the paper profile. The other profiles choose a scale that suits the boxes."
    )


def attribute_lines(dataset: Dataset) -> list[str]:
    """Count the test images for each value of each attribute."""
    counts: dict[str, Counter[str]] = {}
    for sample in dataset.test:
        for name, value in sample.attribute_values():
            counts.setdefault(name, Counter())[value] += 1
    return [
        f"test images by {name}: " + ", ".join(f"{value} {count:,}" for value, count in sorted(values.items()))
        for name, values in counts.items()
    ]


def pixel_digest(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()


def split_problems(dataset: Dataset, inspections: Sequence[Inspection]) -> list[str]:
    """List what would make test figures mislead. `inspections` covers the training images, then the test images."""
    problems = []
    if shared := sorted(_sequences(dataset.train) & _sequences(dataset.test)):
        problems.append(f"sequences on both sides of the split: {len(shared):,} (first: {shared[0]})")
    trained = {each.digest: sample.id for sample, each in zip(dataset.train, inspections, strict=False) if each.digest}
    tested = zip(dataset.test, inspections[len(dataset.train) :], strict=True)
    if copies := [f"{sample.id} is {trained[each.digest]}" for sample, each in tested if each.digest in trained]:
        problems.append(f"test images with the same pixels as a training image: {len(copies):,} (first: {copies[0]})")
    for split, samples in (("training", dataset.train), ("test", dataset.test)):
        present = {label for sample in samples for label in sample.labels.tolist()}
        if absent := [name for label, name in enumerate(dataset.classes, 1) if label not in present]:
            problems.append(f"classes without {split} boxes: {', '.join(absent)}")
    return problems


def _sequences(samples: Sequence[Sample]) -> set[str]:
    return {sample.sequence for sample in samples if sample.sequence}


def _sizes(boxes: np.ndarray) -> str:
    low, middle, high = np.percentile(box_sizes(boxes), [5, 50, 95])
    return f"{middle:.0f} ({low:.0f}-{high:.0f})"


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in others:
        table.add_column(heading, justify="right")
    return table
