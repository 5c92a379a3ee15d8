"""Finding files whatever the case of their names, and reading their text and numbers."""

import json
import math
import os
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from converters import CaffeError
from converters.files import is_clutter
from repro.errors import ReproError

# Office's lock files, and the folders that Synology and Windows keep for themselves, begin so.
_SYSTEM = ("~$", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder by name, without the hidden files that macOS and editors leave. A non-folder has no entries."""
    try:
        with os.scandir(folder) as found:
            visible = [entry for entry in found if not (is_clutter(entry.name) or entry.name.startswith(_SYSTEM))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ReproError(f"{folder}: {error.strerror}") from None
    return sorted(visible, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir()]


def files_in(folder: Path, suffixes: tuple[str, ...], deep: bool = False) -> list[Path]:
    """List the files with one of these lower-case endings; if `deep`, those of all subfolders too, linked or not."""
    places = _folders_below(folder) if deep else [folder]
    listed = ((place, entry) for place in places for entry in entries(place))
    return [
        place / entry.name for place, entry in listed if entry.name.lower().endswith(suffixes) and not entry.is_dir()
    ]


def _folders_below(top: Path) -> list[Path]:
    """Return `top` and its subfolders at any depth, each once: under its own name if it has one, else a link's."""
    seen, found = set(top.resolve().parents), []
    waiting = deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            found.append(folder)
            for subfolder in subfolders(folder):
                (waiting.append if subfolder.is_symlink() else waiting.appendleft)(subfolder)
    return sorted(found)


def child(folder: Path, *choices: str) -> Path | None:
    """Return the first of these relative paths that exists, in upper or lower case."""
    for choice in choices:
        if os.path.exists(folder / choice):
            return folder / choice
        head, _, rest = choice.partition("/")
        for entry in entries(folder):
            if entry.name.lower() == head.lower() and (found := child(Path(entry), rest) if rest else Path(entry)):
                return found
    return None


def path_endings(named: str) -> list[str]:
    """Return a/b/c, b/c and c for a/b/c. Exports keep another machine's paths, of which only an ending exists here."""
    parts = [part for part in named.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def composed(text: str) -> str:
    """Join accents to their letters (NFC): macOS stores them apart in file names, and list files do not."""
    return unicodedata.normalize("NFC", text)


def by_stem(files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Key files by their path below `folder` without the suffix, which is what pairs an image with its labels."""
    found: dict[str, Path] = {}
    depth = len(folder.parts)
    for file in files:
        stem = composed("/".join([*file.parts[depth:-1], file.stem]))
        if found.setdefault(stem, file) != file:
            raise ReproError(f"{file}: {found[stem].name} has the same stem, so labels cannot be paired; remove one")
    return found


def paired(images: dict[str, Path], labels: dict[str, Path]) -> dict[str, Path]:
    """Key the label files of `by_stem` as their images are keyed, where case or subfolders are all that differs."""
    if labels.keys() <= images.keys():
        return labels
    labels = dict(labels)
    for key in (str.casefold, lambda stem: re.sub(r"\.(jpe?g|png|tiff?)$", "", stem.casefold().rpartition("/")[2])):
        single_images, single_labels = _unique(images, key), _unique(labels, key)
        for name in single_images.keys() & single_labels.keys():
            if single_images[name] not in labels and single_labels[name] not in images:
                labels[single_images[name]] = labels.pop(single_labels[name])
    return labels


def side_by_side(folder: Path, first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Tell whether the folder holds two files of one stem, one with a suffix of each kind."""
    stems = {path.stem.casefold() for path in files_in(folder, first)}
    return bool(stems) and any(path.stem.casefold() in stems for path in files_in(folder, second))


def _unique(stems: Collection[str], key: Callable[[str], str]) -> dict[str, str]:
    uses = Counter(map(key, stems))
    return {key(stem): stem for stem in stems if uses[key(stem)] == 1}


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ReproError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ReproError(f"{path}: not UTF-8 text; save it as UTF-8")
    return composed(text)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ReproError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield ("file:line", text) for each line that is neither blank nor a comment."""
    for index, line in enumerate(read_text(path).splitlines(), 1):
        if (text := line.strip()) and not text.startswith("# "):
            yield f"{path}:{index}", text


def number(value: Any, where: object) -> float:
    try:
        if math.isfinite(parsed := float(value)):
            return parsed
    except (TypeError, ValueError, OverflowError):
        pass
    raise ReproError(f"{where}: expected a number such as 12.5, found {repr(value)[:40]}")


def flag(value: Any, where: object) -> bool:
    word = str(value).strip().lower()
    return word in ("true", "yes") or (
        word not in ("", "none", "false", "no", "unspecified") and number(word, where) != 0
    )


@contextmanager
def caffe_errors() -> Iterator[None]:
    """Report a fault in one of Caffe's file formats as a fault of the data set."""
    try:
        yield
    except CaffeError as error:
        raise ReproError(str(error)) from None
