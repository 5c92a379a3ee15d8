"""A recipe says how wide a net is, which images it trains on, and for how long. A family has one for each profile."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

MEAN = (104, 117, 123)  # BGR
# In a small crop the deep layers see mostly padding, and a global mean sees one object. So training ends on large ones.
FINISH_SHARE = 0.15
FINISH_STAGE = "finish"
SNAPSHOT_SECONDS = 30.0


@dataclass(frozen=True)
class Widths:
    """The channels of the layers, and how their weights start. The defaults are the papers'."""

    stages: tuple[int, ...] = (64, 128, 256, 512, 512)
    resnet_stages: tuple[int, ...] = (256, 512, 1024)
    fc: int = 1024
    neck: int = 256
    frozen: int = 0  # the number of VGG stages that keep their pretrained weights
    batch_norm: bool = False  # adds BatchNorm to VGG and to RefineDet's transfer blocks
    filler: str = "xavier"
    pretrained: bool = True

    @property
    def narrow(self) -> bool:
        return self.stages != Widths.stages


@dataclass(frozen=True)
class Augmentation:
    """How frames become the net's training input.

    A frame is resized by the first of these that is set: `longer_side`, `object_size`, or else the paper's way, which
    is a warp to `size` for BDIG-Net and the factor `resize` for GANet.
    """

    size: int  # the side of the deploy net's declared input
    longer_side: int = 0  # the frame's longer side, in the net's pixels
    object_size: int = 0  # the root of the median box's area, in the net's pixels
    resize: float = 1
    input_scale: float = 1  # multiplies the pixel values
    crop: int = 0  # the side of a training crop; 0 trains on whole inputs with SSD's augmentation
    zoom: tuple[float, float] = (1, 1)  # the range of a crop's magnification
    finish: tuple[int, int] | None = None  # the crop and batch of the last FINISH_SHARE of the iterations
    turns: bool = False  # crops are also rotated by right angles
    by_object: bool = False  # each crop is cut around a randomly drawn box, instead of from the next image
    favour_small: float = 0  # a box is drawn in proportion to its size within its class, to the power of minus this
    mosaic: int = 0  # until `finish`, a crop is put together from this many pieces along each side

    @property
    def rescales(self) -> bool:
        """Whether each frame gets a factor that is chosen from the training data."""
        return bool(self.longer_side or self.object_size)


@dataclass(frozen=True)
class Schedule:
    """The optimiser and the length of training."""

    batch: int
    iterations: int
    solver: Mapping[str, Any]  # fields of Caffe's SolverParameter
    average_fraction: float = 0.999  # BatchNorm's moving_average_fraction

    @property
    def short(self) -> bool:
        """Every profile but `paper` replaces the paper's long schedule by one whose rate falls linearly."""
        return self.solver.get("lr_policy") == "poly"

    @property
    def beyond_caffe(self) -> dict[str, Any]:
        """The solver's fields that the authors' Caffe lacks. The file leaves them out, and the trainer sets them."""
        return {name: value for name, value in self.solver.items() if name.startswith(("rampup_", "muon_"))}

    def lasting(self, iterations: int) -> "Schedule":
        """The same schedule over another number of iterations."""
        fraction = min(self.average_fraction, largest_average_fraction(iterations))
        solver = {**self.solver, **rescaled_steps(self.solver, self.iterations, iterations)}
        return replace(self, iterations=iterations, solver=solver, average_fraction=fraction)

    def in_batches_of(self, batch: int) -> "Schedule":
        """The same schedule with `batch` images in memory at once: enough batches are summed to fill an update."""
        before = self.solver.get("iter_size", 1)
        after = math.ceil(self.batch * before / batch)
        solver = {**self.solver, "iter_size": after} if after != before else dict(self.solver)
        if "clip_gradients" in solver and after != before:  # Caffe clips the sum of the batches' gradients
            solver["clip_gradients"] *= after / before
        return replace(self, batch=batch, solver=solver)


def largest_average_fraction(iterations: int) -> float:
    """The moving_average_fraction at which 95% of BatchNorm's stored statistics come from the last 15% of a run."""
    return round(max(1 - 20 / iterations, 0.5), 4)


def rescaled_steps(solver: Mapping[str, Any], before: int, after: int) -> dict[str, Any]:
    """The solver's fields that count iterations, moved so that the rate changes at the same share of the run."""

    def moved(iteration: int) -> int:
        return max(round(iteration * after / before), 1)

    steps: dict[str, Any] = {}
    if solver.get("stepvalue"):
        steps["stepvalue"] = tuple(map(moved, solver["stepvalue"]))
    if solver.get("stepsize"):
        steps["stepsize"] = moved(solver["stepsize"])
    if solver.get("rampup_interval"):  # a longer run needs no longer warm-up
        steps["rampup_interval"] = min(solver["rampup_interval"], max(after // 4, 1))
    return steps


@dataclass(frozen=True)
class Recipe:
    widths: Widths
    augmentation: Augmentation
    schedule: Schedule

    def changed(self, **values: Any) -> "Recipe":
        """A copy with these fields replaced, whichever part each belongs to."""
        if unknown := values.keys() - self.stored().keys():
            raise TypeError(f"a recipe has no field {min(unknown)!r}")
        return Recipe.from_stored(self.stored() | values)

    def in_batches_of(self, batch: int) -> "Recipe":
        """The same recipe with `batch` images in memory at once, and in proportion for the last, larger crops."""
        images = self.augmentation
        finish = images.finish and (images.finish[0], math.ceil(images.finish[1] * batch / self.schedule.batch))
        return Recipe(self.widths, replace(images, finish=finish), self.schedule.in_batches_of(batch))

    def stored(self) -> dict[str, Any]:
        """All fields in one mapping, as run folders and records hold them."""
        return asdict(self.widths) | asdict(self.augmentation) | asdict(self.schedule)

    @staticmethod
    def from_stored(values: Mapping[str, Any]) -> "Recipe":
        values = with_tuples(values)
        widths, augmentation, schedule = (
            {field.name: values[field.name] for field in fields(part) if field.name in values}
            for part in (Widths, Augmentation, Schedule)
        )
        return Recipe(Widths(**widths), Augmentation(**augmentation), Schedule(**schedule))


def with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    """JSON reads every tuple back as a list; this undoes that for the values of one object."""
    return {name: _as_tuple(value) for name, value in values.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value


def adam(batch: int, iterations: int, rate: float, warm_up: int) -> Schedule:
    """The schedule of every profile but `paper`: Adam, with a rate that rises for `warm_up` steps and falls to zero."""
    solver = {"type": "Adam", "base_lr": rate, "momentum": 0.9, "momentum2": 0.99, "lr_policy": "poly", "power": 1}
    fraction = min(0.98, largest_average_fraction(iterations))
    return Schedule(batch, iterations, solver | {"rampup_interval": warm_up, "clip_gradients": 10}, fraction)


def muon(batch: int, iterations: int, rate: float, decay: float) -> Schedule:
    """The same schedule, with the convolutions updated by Muon."""
    schedule = adam(batch, iterations, rate, 50)
    return replace(schedule, solver={**schedule.solver, "muon_scale": 0.2, "muon_decay": decay})


WIDE = Widths(frozen=2)
NARROW = Widths((16, 32, 64, 96, 96), (64, 96, 128), fc=64, neck=32, frozen=2, batch_norm=True, filler="msra")
DEMO = Recipe(
    replace(NARROW, stages=(8, 16, 32, 32, 32), resnet_stages=(32, 32, 64), fc=32, frozen=0, pretrained=False),
    Augmentation(320, object_size=29, input_scale=1 / 64, crop=96, zoom=(0.8, 1.25), finish=(192, 2), by_object=True),
    adam(8, 500, 2e-3, 50),
)
