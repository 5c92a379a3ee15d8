"""Class names: Caffe's label map, or a list with one name a line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from converters.formats import Message, pb, read_prototxt
from repro.data.dataset import class_key
from repro.data.files import caffe_errors, child, files_in, numbered_lines
from repro.errors import ReproError

MAX_CLASSES = 10_000  # bounds the class numbers where no file names the classes


@dataclass(frozen=True)
class ClassMap:
    names: Sequence[str]  # of labels 1, 2, ...
    labels: dict[str, int]  # by the `class_key` of each spelling

    @classmethod
    def of(cls, names: Iterable[str]) -> "ClassMap":
        """Names that differ only in case are one class."""
        distinct: dict[str, str] = {}
        for name in names:
            distinct.setdefault(class_key(name), name)
        return cls(list(distinct.values()), {key: label for label, key in enumerate(distinct, 1)})

    def label(self, name: str) -> int:
        """Return the name's label, or 0 if it is not listed."""
        return self.labels.get(class_key(name), 0)


def find_label_map(*folders: Path) -> ClassMap | None:
    """Read the label map of the first folder that has one."""
    for folder in folders:
        maps = [file for file in files_in(folder, (".prototxt",)) if "labelmap" in file.name.lower().replace("_", "")]
        if len({path.read_bytes() for path in maps}) > 1:
            raise ReproError(f"{folder}: holds two label maps, {maps[0].name} and {maps[1].name}; keep one")
        if maps:
            return read_label_map(maps[0])
    return None


def _label_items(path: Path) -> tuple[list[Message], dict[int, str]]:
    """Return a label map's entries without the background, and each label's name: the first, if it has several."""
    with caffe_errors():
        items = [item for item in read_prototxt(path, pb.LabelMap()).item if item.label]
    return items, {item.label: item.display_name or item.name for item in reversed(items)}


def class_names(labels: Path | None, count: int) -> tuple[str, ...]:
    """Return the names of labels 1 to `count` in a label map. A label without a name goes by its number."""
    shown = _label_items(labels)[1] if labels else {}
    return tuple(shown.get(label, str(label)) for label in range(1, count + 1))


def read_label_map(path: Path) -> ClassMap:
    items, shown = _label_items(path)
    if not shown or sorted(shown) != list(range(1, len(shown) + 1)):
        raise ReproError(f"{path}: the labels must run 1, 2, ... without a gap; found {sorted(shown)}")
    labels = {class_key(name): label for label, name in shown.items()}
    labels |= {class_key(item.name): item.label for item in items}
    return ClassMap([shown[label] for label in sorted(shown)], labels)


def class_list_in(folder: Path) -> Path | None:
    """Find the folder's list of class names: LabelImg's and Label Studio's classes.txt, or one of Darknet's."""
    return child(folder, "classes.txt", "obj.names", "_darknet.labels") or next(
        iter(files_in(folder, (".names",))), None
    )


def read_class_list(path: Path) -> list[str]:
    return [name for _, name in numbered_lines(path)]
