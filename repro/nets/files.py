"""The prototxt files of one net."""

from collections.abc import Sequence
from pathlib import Path

from converters.formats.files import write_atomically
from converters.formats.prototxt import read_prototxt, to_text
from converters.formats.schema import pb
from repro.nets.catalog import NETS, Design
from repro.profiles import PROFILES, Recipe

XDUAV_CLASSES = ("car", "bus", "truck", "motor", "bicycle", "tanker")


def net_files(name: str, design: Design, recipe: Recipe, classes: Sequence[str], seed: int = 0) -> dict[str, str]:
    """Each file's text by its name."""
    solver = pb.SolverParameter(
        train_net="train.prototxt", max_iter=recipe.iterations, random_seed=seed, average_loss=10, **recipe.solver
    )
    return {
        "train.prototxt": to_text(design.build(name, recipe, len(classes), training=True)),
        "deploy.prototxt": to_text(design.build(name, recipe, len(classes), training=False)),
        "solver.prototxt": to_text(solver),
        "labelmap.prototxt": label_map(classes),
    }


def label_map(classes: Sequence[str]) -> str:
    items = [
        {"name": name, "label": label, "display_name": name} for label, name in enumerate(["background", *classes])
    ]
    return to_text(pb.LabelMap(item=items))


def class_names(labels: Path | None, count: int) -> tuple[str, ...]:
    """The names of labels 1 to `count` in a label map; a label's number where it has none."""
    items = read_prototxt(labels, pb.LabelMap()).item if labels else ()
    names = {item.label: item.display_name or item.name for item in items}
    return tuple(names.get(label, str(label)) for label in range(1, count + 1))


def paper_files() -> dict[Path, str]:
    """What the folder prototxt/ holds: every net at the `paper` profile."""
    files = {}
    for name, design in NETS.items():
        classes = ("vehicle",) if design.family == "ganet" else XDUAV_CLASSES
        for file, text in net_files(name, design, PROFILES["paper"][design.family], classes).items():
            files[Path(name, file)] = text
    return files


def write_paper_files(folder: Path) -> None:
    for path, text in paper_files().items():
        write_atomically(folder / path, text)
