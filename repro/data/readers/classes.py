"""Class names: Caffe's label map, or a list with one name a line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from converters.formats.prototxt import read_prototxt
from converters.formats.schema import pb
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


def read_label_map(path: Path) -> ClassMap:
    with caffe_errors():
        items = [item for item in read_prototxt(path, pb.LabelMap()).item if item.label]
    shown = {item.label: item.display_name or item.name for item in reversed(items)}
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
