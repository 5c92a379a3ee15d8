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
    """Pick the training and the test part out of parts that are named in lower case, and note the others."""
    train, test = (next((name for name in names if name in found), "") for names in (TRAIN_NAMES, TEST_NAMES))
    for name in found:
        within_train = train == "trainval" and name in ("train", "val")
        if name not in (train, test) and not within_train:
            notices.add(
                f"splits left out, as {test if name in TEST_NAMES else train!r} is used", f"{name!r} in {where}"
            )
    return found.get(train), found.get(test)


def split_named(name: str) -> str:
    """Return the split that a name such as instances_val2017 or VisDrone2019-DET-train mentions, if any."""
    words = re.findall("[a-z]+", name.lower())
    return next((word for word in reversed(words) if word in TRAIN_NAMES + TEST_NAMES), "")


def split_of_folder(name: str) -> str:
    """Return the split that a folder such as val, train2017 or test_images holds, or "" for any other folder."""
    words = [word for word in re.findall("[a-z]+", name.lower()) if word not in ("images", "set", "data", "obj")]
    numbered = re.search(r"\d", name) and not re.search(r"(?<!\d)20\d\d$", name)  # test3 is a flight, val2017 a split
    return words[0] if len(words) == 1 and words[0] in TRAIN_NAMES + TEST_NAMES and not numbered else ""


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the subfolders that are named as splits. The plainest name wins: train before train_images."""
    by_length = sorted(subfolders(folder), key=lambda path: -len(path.name))
    return dict(sorted({split: path for path in by_length if (split := split_of_folder(path.name))}.items()))


def split_lists(*folders: Path) -> dict[str, Path]:
    """Return the list files, such as train.txt, of the first folder that has any."""
    for folder in folders:
        if lists := {name: path for name in TRAIN_NAMES + TEST_NAMES if (path := child(folder, f"{name}.txt"))}:
            return lists
    return {}


def listed_stems(path: Path | None, images: Mapping[str, Path], notices: Notices) -> list[str]:
    """Return the keys of `images` that a list names by stem, by path, or by Caffe's pair of image and XML paths."""
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    uses = Counter(stem.rpartition("/")[2] for stem in images)
    known = {stem.rpartition("/")[2]: stem for stem in images if uses[stem.rpartition("/")[2]] == 1}
    known.update((stem, stem) for stem in images)
    known = {name.casefold(): stem for name, stem in known.items()} | known
    stems: dict[str, None] = {}
    for where, line in numbered_lines(path) if path else ():
        endings = [line, *path_endings(re.split(rf"(?:{suffixes})(?:\s|$)", line, flags=re.IGNORECASE)[0])]
        stem = next((known[name] for ending in endings for name in (ending, ending.casefold()) if name in known), None)
        if stem is None:
            raise ReproError(f"{where}: lists {line[:200]!r}, but there is no such image")
        notices.add("repeated lines of a split list left out", where, stem in stems)
        stems[stem] = None
    return list(stems)


def split_stems(
    lists: Mapping[str, Path], images: Mapping[str, Path], labels: Mapping[str, Path], folder: Path, notices: Notices
) -> tuple[list[str], list[str]]:
    """Return the training and the test images. Without a list for training, all other labelled images train."""
    lists = {name: path for name, path in lists.items() if any(numbered_lines(path))}
    train_list, test_list = choose_splits(lists, folder, notices)
    train, test = (listed_stems(path, images, notices) for path in (train_list, test_list))
    if not lists:  # then a first folder such as train/ or val/ tells
        by_folder: dict[str, list[str]] = {}
        for stem in (stem for stem in images if "/" in stem and stem in labels):
            by_folder.setdefault(split_of_folder(stem.partition("/")[0]), []).append(stem)
        by_folder.pop("", None)
        train, test = (stems or [] for stems in choose_splits(by_folder, folder, notices))
    used = {*train, *test}
    if not train_list and not train:
        train = [stem for stem in images if stem in labels and stem not in used]
        used.update(train)
    for stem in (stem for stem in images if stem not in used):
        reason = "in no split that is used" if stem in labels else "without a label file"
        notices.add(f"images left out, {reason}", images[stem])
    for stem in (stem for stem in labels if stem not in images):
        notices.add("label files left out, without an image", labels[stem])
    for stem in (stem for stem in (*train, *test) if stem not in labels):
        raise ReproError(f"{images[stem]}: is in a split list but has no label file (one without objects will do)")
    return train, test
