"""Finding files whatever the case of their names, and reading their text and numbers."""

import json
import math
import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from converters import CaffeError
from repro.errors import ReproError


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without the hidden ones that macOS and editors leave. Empty if it is no folder."""
    try:
        with os.scandir(folder) as found:
            visible = [entry for entry in found if not entry.name.startswith((".", "__MACOSX"))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ReproError(f"{folder}: {error.strerror}") from None
    return sorted(visible, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir()]


def files_in(folder: Path, suffixes: tuple[str, ...], deep: bool = False) -> list[Path]:
    """The files with one of these lower-case endings; if `deep`, those of the subfolders too."""
    files = [folder / entry.name for entry in entries(folder) if entry.name.lower().endswith(suffixes)]
    for subfolder in subfolders(folder) if deep else []:
        if not folder.resolve().is_relative_to(subfolder.resolve()):  # a link back up would never end
            files += files_in(subfolder, suffixes, deep)
    return files


def child(folder: Path, *choices: str) -> Path | None:
    """The first of these relative paths that exists, in any case."""
    for choice in choices:
        if os.path.exists(folder / choice):
            return folder / choice
        head, _, rest = choice.partition("/")
        for entry in entries(folder):
            if entry.name.lower() == head.lower() and (found := child(Path(entry), rest) if rest else Path(entry)):
                return found
    return None


def path_endings(named: str) -> list[str]:
    """a/b/c, b/c and c. Exports keep the paths of the machine that wrote them, so only an ending may exist here."""
    parts = [part for part in named.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter, and a list file does not."""
    return unicodedata.normalize("NFC", text)


def by_stem(files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Files of `folder` by their path below it, less the suffix: the name that pairs an image with its labels."""
    found: dict[str, Path] = {}
    depth = len(folder.parts)
    for file in files:
        stem = composed("/".join([*file.parts[depth:-1], file.stem]))
        if found.setdefault(stem, file) != file:
            raise ReproError(f"{file}: {found[stem].name} has the same stem, so labels cannot be paired; remove one")
    return found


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
    """Each line that is neither blank nor a comment, after its place as "file:line"."""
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
    """A fault in one of Caffe's formats is here a fault of the data set."""
    try:
        yield
    except CaffeError as error:
        raise ReproError(str(error)) from None
