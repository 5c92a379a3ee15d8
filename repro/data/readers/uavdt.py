"""UAVDT: folders of frames, with a file of boxes, one of ignored regions and one of flags for each sequence."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import child, files_in, subfolders
from repro.data.images import IMAGE_SUFFIXES, image_size, read_image
from repro.data.notices import Notices
from repro.data.readers.samples import clip_boxes, corners
from repro.data.readers.table import Table, by_frame
from repro.errors import ReproError

CLASSES = ("car", "truck", "bus")
CREDIT = "Du et al., UAVDT, ECCV 2018; for research use"
COLUMNS = "frame, id, left, top, width, height, out-of-view, occlusion, class"
FRAMES = range(1, 10**7)
FLAGS = {
    "light": ("day", "night", "fog"),
    "altitude": ("low", "medium", "high"),
    "view": ("front", "side", "bird"),
    "duration": ("long",),
}


def read(folder: Path, notices: Notices) -> Dataset | None:
    parts = {
        "UAV-benchmark-M": child(folder, "UAV-benchmark-M"),
        "UAV-benchmark-MOTD_v1.0/GT": child(folder, "UAV-benchmark-MOTD_v1.0/GT", "GT"),
        "M_attr": child(folder, "M_attr"),
    }
    frames, labels, flags = parts.values()
    if not (frames or flags or child(folder, "UAV-benchmark-MOTD_v1.0")):
        return None
    if not (frames and labels and flags):
        missing = " and ".join(name for name, path in parts.items() if not path)
        raise ReproError(f"{folder}: UAVDT comes as three archives, to be unpacked side by side; {missing} not found")
    sequences = {path.name: path for path in subfolders(frames)}
    splits: dict[str, list[Sample]] = {"train": [], "test": []}
    listed = set()
    for split, samples in splits.items():
        for path in files_in(child(flags, split) or flags / split, ("_attr.txt",)):
            name = path.name[: -len("_attr.txt")].strip()
            listed.add(name)
            if name in sequences:
                found = _sequence(sequences[name], labels, _attributes(path), notices)
                samples += _labelled_stretch(found, notices) if split == "train" else found
            else:
                notices.add("sequences left out, without a folder of frames", path)
    for name in sorted(sequences.keys() - listed):
        notices.add("sequences left out, in neither M_attr/train nor M_attr/test", sequences[name])
    return Dataset("uavdt", CLASSES, splits["train"], splits["test"], "uavdt", credit=CREDIT, layout="UAVDT")


def _labelled_stretch(frames: list[Sample], notices: Notices) -> list[Sample]:
    """Drop the frames before the first box and after the last. They show vehicles, but the labels stop short."""
    boxed = [index for index, frame in enumerate(frames) if len(frame.boxes)]
    kept = frames[boxed[0] : boxed[-1] + 1] if boxed else []
    notices.add("training frames left out, beyond their sequence's labels", frames[0].sequence, len(frames) - len(kept))
    return kept


def _attributes(path: Path) -> dict[str, str]:
    table = Table(path, ", ".join(value for values in FLAGS.values() for value in values))
    if len(table.rows) != 1:
        raise ReproError(f"{path}: expected one row of ten flags; found {len(table.rows)} rows")
    raised = {value for value in table.columns if table.whole_numbers(value, range(2))[0]}
    # A camera that turns has two views in one sequence.
    attributes = {name: "|".join(value for value in values if value in raised) for name, values in FLAGS.items()}
    return {name: values for name, values in attributes.items() if values}


def _sequence(folder: Path, label_folder: Path, attributes: dict[str, str], notices: Notices) -> list[Sample]:
    images = _frames(folder)
    whole, ignored = (
        Table(child(label_folder, name) or label_folder / name, COLUMNS)
        for name in (f"{folder.name}_gt_whole.txt", f"{folder.name}_gt_ignore.txt")
    )
    size = image_size(next(iter(images.values())))  # one for the sequence; `verify` checks the other frames
    frames, labels = whole.whole_numbers("frame", FRAMES), whole.whole_numbers("class", range(1, len(CLASSES) + 1))
    boxes, usable = clip_boxes(corners(whole.box_columns("left")), size, whole.place, notices)
    notices.add("boxes left out, of frames without an image", whole.path, int((~np.isin(frames, list(images))).sum()))
    objects = by_frame(frames[usable], list(images), boxes[usable], labels[usable], np.zeros(usable.sum(), bool))
    regions = by_frame(ignored.whole_numbers("frame", FRAMES), list(images), corners(ignored.box_columns("left")))
    return [
        Sample(
            id=f"{folder.name}/{image.stem}",
            read=partial(read_image, image),
            size=size,
            boxes=boxes,
            labels=labels,
            difficult=difficult,
            ignore=ignore,
            attributes=attributes,
            sequence=folder.name,
            file=image,
        )
        for image, (boxes, labels, difficult), (ignore,) in zip(images.values(), objects, regions, strict=True)
    ]


def _frames(folder: Path) -> dict[int, Path]:
    """Return a sequence's images by frame number."""
    images: dict[int, Path] = {}
    for image in files_in(child(folder, "img1") or folder, IMAGE_SUFFIXES):
        name = re.fullmatch(r"(?:img)?(\d+)\.\w+", image.name, re.IGNORECASE)
        if not name or images.setdefault(int(name[1]), image) is not image:
            raise ReproError(f"{image}: expected one image for each frame, named like img000001.jpg")
    if not images:
        raise ReproError(f"{folder}: holds no frames")
    return images
