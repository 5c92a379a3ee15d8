"""The prototxt files of one net."""

from collections.abc import Sequence
from pathlib import Path

from converters.files import write_atomically
from converters.formats import Message, pb, to_text
from repro.data.known import XDUAV_CLASSES
from repro.errors import ReproError
from repro.families.family import NETS, Design, family_of, recipe_of
from repro.recipe import Recipe


def net_files(name: str, design: Design, recipe: Recipe, classes: Sequence[str], seed: int = 0) -> dict[str, str]:
    """Build a net's four prototxt files, and return each one's text by its file name."""
    schedule = recipe.schedule
    solver = pb.SolverParameter(
        train_net="train.prototxt", max_iter=schedule.iterations, random_seed=seed, average_loss=10, **schedule.solver
    )
    lines = [f"# {field}: {value:g}\n" for field, value in schedule.beyond_caffe.items()]
    comment = "# uav-repro also sets these fields, which Caffe would refuse:\n" * bool(lines) + "".join(lines)
    for field in schedule.beyond_caffe:
        solver.ClearField(field)
    return {
        "train.prototxt": to_text(design.build(name, recipe, len(classes), training=True)),
        "deploy.prototxt": to_text(design.build(name, recipe, len(classes), training=False)),
        "solver.prototxt": comment + to_text(solver),
        "labelmap.prototxt": label_map(classes),
    }


def complete_solver(solver: Message, recipe: Recipe) -> None:
    """Set the recipe's fields that solver.prototxt leaves out, unless a user has written them into it."""
    for field, value in recipe.schedule.beyond_caffe.items():
        if not solver.HasField(field):
            setattr(solver, field, value)


def label_map(classes: Sequence[str]) -> str:
    items = [
        {"name": name, "label": label, "display_name": name} for label, name in enumerate(["background", *classes])
    ]
    return to_text(pb.LabelMap(item=items))


def _files_at_paper(name: str) -> dict[str, str]:
    classes = ("vehicle",) if family_of(name).one_class else XDUAV_CLASSES
    return net_files(name, NETS[name], recipe_of(name, "paper"), classes)


def paper_files() -> dict[Path, str]:
    """What the folder prototxt/ holds: every net at the `paper` profile."""
    return {Path(name, file): text for name in NETS for file, text in _files_at_paper(name).items()}


def net_of_folder(folder: Path) -> str:
    """Return the net that a folder of prototxt/ shows. An edited folder is refused, as the net is built anew."""
    files = _files_at_paper(folder.name) if folder.name in NETS else {}
    if not files or any((folder / file).read_text(errors="replace") != text for file, text in files.items()):
        raise ReproError(f"{folder}: is an edited net, or one of your own; to train it, name its solver.prototxt")
    return folder.name


def write_paper_files(folder: Path) -> None:
    for path, text in paper_files().items():
        write_atomically(folder / path, text)
