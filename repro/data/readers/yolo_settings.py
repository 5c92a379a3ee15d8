"""The YAML file of a YOLO data set, which names its classes and says where its splits are."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from repro.data.files import child, files_in, path_endings, read_text
from repro.data.notices import Notices
from repro.data.readers.classes import MAX_CLASSES
from repro.data.readers.splits import TEST_NAMES, TRAIN_NAMES, split_named
from repro.errors import ReproError

SUFFIXES = (".yaml", ".yml")
_EMPTY = ("", "null", "~")


@dataclass(frozen=True)
class Settings:
    file: Path
    names: list[str]  # empty where the file gives none
    count: int  # of the classes; 0 where the file does not say
    root: str  # its `path`, from which the entries count
    entries: dict[str, list[str]]  # the folders and list files of each split, as written

    def locate(self, entry: str) -> Path | None:
        """Find an entry's folder or list.

        Exports keep the paths of the machine that wrote them, so a match inside the file's own folder comes first.
        """
        folder = self.file.parent
        root = Path(os.path.normpath(folder / os.path.expanduser(self.root.replace("\\", "/"))))
        written = Path(os.path.normpath(root / os.path.expanduser(entry.replace("\\", "/"))))
        if written.is_relative_to(folder) and written.exists():
            return written
        # An ending must keep the name of the split: a missing valid/images is not the folder images.
        endings = [ending for ending in path_endings(entry) if split_named(ending) or not split_named(entry)]
        bases = [*filter(None, (child(folder, ending) for ending in path_endings(self.root))), folder]
        inside = next(filter(None, (child(base, *endings) for base in bases)), None)
        if written.exists() and (inside is None or inside == child(folder, "images")):
            # Roboflow writes ../valid/images for its own folder, so a missing one is not sought among the neighbours.
            return None if entry.startswith("../") and child(folder, "train/images") and not self.root else written
        return inside if path_endings(entry) else folder


def find_settings(folder: Path, notices: Notices) -> Settings | None:
    """Return the settings in this folder. Of several files that disagree, only data.yaml may be preferred."""
    found = [settings for path in files_in(folder, SUFFIXES) if (settings := read_settings(path))]
    found.sort(key=lambda settings: settings.file.stem.lower() != "data")
    for other in found[1:]:
        first = found[0]
        if (other.names, other.root, other.entries) == (first.names, first.root, first.entries):
            continue
        if first.file.stem.lower() != "data":
            raise ReproError(
                f"{folder}: {first.file.name} and {other.file.name} describe different data sets; "
                f"give the right one in place of the folder, as in --data {other.file}"
            )
        notices.add(f"YAML files left out, as {first.file.name} is used", other.file)
    return found[0] if found else None


def read_settings(path: Path) -> Settings | None:
    """Return None for a YAML file of another kind, such as a model's or a training run's."""
    try:
        # BaseLoader keeps every name a string: a class may be called "no" or "01".
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ReproError(f"{path}: not valid YAML: {error}") from None
    content = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    if "names" not in content and not isinstance(content.get("train"), str | list):
        return None
    if "kpt_shape" in content:
        raise ReproError(f"{path}: keypoint labels cannot be told from outlines; export boxes")
    entries = {
        split: list(map(str, value if isinstance(value, list) else [value]))
        for split, value in content.items()
        if split in TRAIN_NAMES + TEST_NAMES and value not in _EMPTY
    }
    names, count = _names(path, content.get("names") or []), str(content.get("nc", ""))
    stated = min(int(count), MAX_CLASSES) if count.isdecimal() else 0
    root = "" if content.get("path", "") in _EMPTY else str(content["path"])
    return Settings(path, names, len(names) or stated, root, entries)


def _names(path: Path, names: Any) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ReproError(f"{path}: names must be a list such as [car, bus], or be numbered 0, 1, ... without a gap")
    return [name.strip() for name in names]
