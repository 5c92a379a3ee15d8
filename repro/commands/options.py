"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from repro.machine import Compute
    from repro.training.job import Setup

Data = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="A data set's folder, or hit-uav or aerial-cars to download. Default: generated scenes."
    ),
]
Profile = Annotated[
    str | None,
    Option(help="demo, cpu, wide, gpu or paper. Default: demo without --data, else gpu or cpu by the device."),
]
OneClass = Annotated[bool, Option("--one-class", help="Merge all classes into one.")]
Vgg = Annotated[Path | None, Option(metavar="FILE", help="VGG-16 as a caffemodel. Default: timm's, downloaded once.")]
Resnet = Annotated[Path | None, Option(metavar="FILE", help="ResNet-50 as a caffemodel. Default: timm's.")]
Iterations = Annotated[int | None, Option(min=1, help="Train for this many iterations instead of the profile's.")]
Batch = Annotated[
    int | None, Option(min=1, help="Images in memory at once. A smaller batch is summed up to the profile's.")
]
Tile = Annotated[bool, Option(help="Cut large frames into tiles, instead of taking each in one pass.")]
Zoom = Annotated[
    float | None,
    Option(help="2 where objects look half as large as in the training frames. Default: found from the content."),
]
Device = Annotated[str, Option(metavar="NAME", help="cpu, cuda or cuda:N. auto takes the GPU if there is one.")]
Exact = Annotated[bool, Option("--exact", help="Use plain float32 operations in place of the tuned ones.")]


def make_compute(device: str, exact: bool) -> "Compute":
    """Check the device, and make it the process's own, which timing and pinned memory refer to."""
    import torch

    from converters import choose_device
    from repro.machine import Compute

    if (chosen := choose_device(device)).type == "cuda":
        torch.cuda.set_device(chosen)
    return Compute(chosen, exact)


def make_setup(
    data: Path | None,
    profile: str | None,
    one_class: bool,
    backbones: dict[str, Path | None],
    changes: dict[str, int | None],
    compute: "Compute",
    cache: Path | None = None,
) -> "Setup":
    from repro.data.load import load_dataset
    from repro.training.job import Setup

    profile = profile or ("demo" if data is None else "gpu" if compute.device.type == "cuda" else "cpu")
    given = {name: value for name, value in changes.items() if value is not None}
    return Setup(load_dataset(data, one_class), profile, backbones, given, cache, one_class, compute)
