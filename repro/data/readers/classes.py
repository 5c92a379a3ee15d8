"""Class names: Caffe's label map, or a list with one name a line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from converters.formats import Message, pb, read_prototxt
from repro.data.files import caffe_errors, child, files_in, numbered_lines
from repro.errors import ReproError

MAX_CLASSES = 10_000  # where no file names them


@dataclass(frozen=True)
class ClassMap:
    names: Sequence[str]  # of labels 1, 2, ...
    labels: dict[str, int]  # by each spelling, case folded

    @classmethod
    def of(cls, names: Iterable[str]) -> "ClassMap":
        """Names that differ only in case are one class."""
        distinct: dict[str, str] = {}
        for name in names:
            distinct.setdefault(name.casefold(), name)
        return cls(list(distinct.values()), {key: label for label, key in enumerate(distinct, 1)})

    def label(self, name: str) -> int:
        """0 for a name that is not listed."""
        return self.labels.get(name.casefold(), 0)


def find_label_map(*folders: Path) -> ClassMap | None:
    """The label map of the first folder that has one."""
    for folder in folders:
        maps = [file for file in files_in(folder, (".prototxt",)) if "labelmap" in file.name.lower().replace("_", "")]
        if len(maps) > 1:
            raise ReproError(f"{folder}: holds two label maps, {maps[0].name} and {maps[1].name}; keep one")
        if maps:
            return read_label_map(maps[0])
    return None


def _label_items(path: Path) -> tuple[list[Message], dict[int, str]]:
    """A label map's entries but the background, and each label's name to show: the first, where it has several."""
    with caffe_errors():
        items = [item for item in read_prototxt(path, pb.LabelMap()).item if item.label]
    return items, {item.label: item.display_name or item.name for item in reversed(items)}


def class_names(labels: Path | None, count: int) -> tuple[str, ...]:
    """The names of labels 1 to `count` in a label map; a label's number where it has none."""
    shown = _label_items(labels)[1] if labels else {}
    return tuple(shown.get(label, str(label)) for label in range(1, count + 1))


def read_label_map(path: Path) -> ClassMap:
    items, shown = _label_items(path)
    if not shown or sorted(shown) != list(range(1, len(shown) + 1)):
        raise ReproError(f"{path}: the labels must run 1, 2, ... without a gap; found {sorted(shown)}")
    labels = {name.casefold(): label for label, name in shown.items()}
    labels |= {item.name.strip().casefold(): item.label for item in items}
    return ClassMap([shown[label] for label in sorted(shown)], labels)


def find_class_list(*folders: Path) -> list[str] | None:
    """The lines of the first classes.txt, or of Darknet's .names file."""
    for folder in folders:
        if path := child(folder, "classes.txt", "obj.names", "classes.names"):
            return [name for _, name in numbered_lines(path)]
    return None
