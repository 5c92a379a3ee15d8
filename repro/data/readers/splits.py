"""Which images train and which test."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from repro.data.files import child, numbered_lines, path_endings, subfolders
from repro.data.images import IMAGE_SUFFIXES
from repro.data.notices import Notices
from repro.errors import ReproError

# In order of preference.
TRAIN_NAMES = ("trainval", "train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")

Item = TypeVar("Item")


def choose_splits(found: Mapping[str, Item], where: object, notices: Notices) -> tuple[Item | None, Item | None]:
    """The training and the test part, out of parts that are named in lower case."""
    train, test = (next((name for name in names if name in found), "") for names in (TRAIN_NAMES, TEST_NAMES))
    for name in found:
        within_train = train == "trainval" and name in ("train", "val")
        if name not in (train, test) and not within_train:
            notices.add(
                f"splits left out, as {test if name in TEST_NAMES else train!r} is used", f"{name!r} in {where}"
            )
    return found.get(train), found.get(test)


def split_named(name: str) -> str:
    """The split that a name such as instances_val2017 or VisDrone2019-DET-train speaks of, if any."""
    words = re.findall("[a-z]+", name.lower())
    return next((word for word in reversed(words) if word in TRAIN_NAMES + TEST_NAMES), "")


def split_folders(folder: Path) -> dict[str, Path]:
    """The subfolders that are named as splits."""
    return {path.name.lower(): path for path in subfolders(folder) if path.name.lower() in TRAIN_NAMES + TEST_NAMES}


def split_lists(*folders: Path) -> dict[str, Path]:
    """The list files, such as train.txt, of the first folder that has any."""
    for folder in folders:
        if lists := {name: path for name in TRAIN_NAMES + TEST_NAMES if (path := child(folder, f"{name}.txt"))}:
            return lists
    return {}


def listed_stems(path: Path | None, images: Mapping[str, Path], notices: Notices) -> list[str]:
    """The keys of `images` that a list names. A line is a stem, a path, or Caffe's pair of image and XML paths."""
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    uses = Counter(stem.rpartition("/")[2] for stem in images)
    known = {stem.rpartition("/")[2]: stem for stem in images if uses[stem.rpartition("/")[2]] == 1}
    known.update((stem, stem) for stem in images)
    stems: dict[str, None] = {}
    for where, line in numbered_lines(path) if path else ():
        endings = [line, *path_endings(re.split(rf"(?:{suffixes})(?:\s|$)", line, flags=re.IGNORECASE)[0])]
        stem = next((known[ending] for ending in endings if ending in known), None)
        if stem is None:
            raise ReproError(f"{where}: lists {line[:200]!r}, but there is no such image")
        notices.add("repeated lines of a split list left out", where, stem in stems)
        stems[stem] = None
    return list(stems)


def split_stems(
    lists: Mapping[str, Path], images: Mapping[str, Path], labels: Mapping[str, Path], folder: Path, notices: Notices
) -> tuple[list[str], list[str]]:
    """The listed training and test images. Without a list for training, all other labelled images train."""
    train_list, test_list = choose_splits(lists, folder, notices)
    train, test = (listed_stems(path, images, notices) for path in (train_list, test_list))
    used = {*train, *test}
    if not train_list:
        train = [stem for stem in images if stem in labels and stem not in used]
        used.update(train)
    for stem in (stem for stem in images if stem not in used):
        reason = "in no split list that is used" if stem in labels else "without a label file"
        notices.add(f"images left out, {reason}", images[stem])
    note_orphans(labels, images, notices)
    for stem in (stem for stem in (*train, *test) if stem not in labels):
        raise ReproError(f"{images[stem]}: is in a split list but has no label file (one without objects will do)")
    return train, test


def note_orphans(labels: Mapping[str, Path], images: Mapping[str, Path], notices: Notices) -> None:
    for stem in (stem for stem in labels if stem not in images):
        notices.add("label files left out, without an image", labels[stem])
