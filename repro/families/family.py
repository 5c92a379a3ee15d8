"""What the rest of the program knows of a kind of detector, and the registry of all kinds."""

from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar, Protocol

import numpy as np

from converters import Layer
from converters.formats import Message
from repro.backbones.pretrained import Pretrained
from repro.errors import ReproError
from repro.families.output import Output
from repro.recipe import Recipe


class Design:
    """One net of a family. It can be built at any recipe, for any number of classes."""

    backbone: str | None = "vgg16"  # the ImageNet weights that it starts from, if any

    def build(self, name: str, recipe: Recipe, classes: int, training: bool) -> Message:
        """The NetParameter of the training net, or of the deploy net."""
        raise NotImplementedError

    def for_weights(self, source: Pretrained) -> "Design":
        """The variant of the net that these backbone weights fit."""
        return self

    def input_size(self, recipe: Recipe) -> int:
        """The side of the deploy net's declared input."""
        return recipe.augmentation.size

    def size_multiple(self, recipe: Recipe) -> int:
        """The net takes any input whose height and width are multiples of this."""
        return 1


class Augment(Protocol):
    """Makes one training image, (H, W, 3) bytes, and its annotations from a data set's image and annotations.

    The data layer's mean_value and scale are applied later, to the whole batch.
    Annotations are rows of class, instance, corners in 0..1 and difficult. `focus` is the row of a box to crop around.
    `factor` brings the image to the run's scale; without one, the data layer's settings alone decide.
    """

    def __call__(
        self, image: np.ndarray, rows: np.ndarray, rng: np.random.Generator, focus: int | None, factor: float | None
    ) -> tuple[np.ndarray, np.ndarray]: ...


class Family:
    """A kind of detector: its nets, their recipes, how it augments, and how its output becomes boxes."""

    name: ClassVar[str]
    title: ClassVar[str]
    paper: ClassVar[str]  # the family whose paper sets its recipes and the noise between its seeds; usually its own
    nets: ClassVar[Mapping[str, Design]]
    recipes: ClassVar[Mapping[str, Recipe]]  # by profile
    data_layer: ClassVar[str]  # the layer types by which a prototxt is known to be of this family
    output_layer: ClassVar[str]
    output: ClassVar[type[Output]] = Output
    warps: ClassVar[bool] = False  # in its paper, every frame is stretched to the net's declared input
    one_class: ClassVar[bool] = False  # it tells no classes apart, so a data set's are merged
    attention_blobs: ClassVar[str] = ""  # a pattern for the blobs that `detect --attention` shows

    def augmentation(self, layer: Layer, size: int) -> Augment:
        """What the data layer `layer` describes. `size` is the side of the deploy net's declared input."""
        raise NotImplementedError

    def design_with(self, data_layer: Message) -> Design:
        """Return a net of the family whose data layer, built at any recipe, can stand in for this one."""
        return next(iter(self.nets.values()))

    def identity_gains(self, layers: Collection[str], recipe: Recipe) -> dict[str, float]:
        """Choose those of a net's layers that `start_as_identity` sets, each with its gain."""
        return {}

    def set_classes(self, train: Message, deploy: Message, output: Message, classes: int) -> dict[str, int]:
        """Edit both nets to score this many classes. `output` is the deploy net's output layer.

        Returns the layers whose weights depend on the classes, each with its number of boxes in a cell. Their output
        channels go by box, and within a box by class, with the background first.
        """
        if not self.one_class:
            raise ReproError(f"a net of {self.title} cannot be given other classes")
        return {}

    def describe_widths(self, recipe: Recipe) -> dict[str, str]:
        """The widths of the backbone layers that its nets use, in words for a results page."""
        return {"VGG's widths": "/".join(map(str, [*recipe.widths.stages, recipe.widths.fc]))}


FAMILIES: dict[str, Family] = {}
NETS: dict[str, Design] = {}  # by the name of the net's folder under prototxt/


def register_family(kind: type[Family]) -> type[Family]:
    """A class decorator, after which `train` and the tables accept the family's nets."""
    FAMILIES[kind.name] = kind()
    NETS.update(kind.nets)
    return kind


def family_of(net: str) -> Family:
    """The family of a name in NETS."""
    return next(family for family in FAMILIES.values() if net in family.nets)


def recipe_of(net: str, profile: str) -> Recipe:
    recipes = family_of(net).recipes
    if profile not in recipes:
        raise ReproError(f"unknown profile {profile!r}; choose from {', '.join(recipes)}")
    return recipes[profile]


def data_layers(layers: Iterable[Message]) -> list[tuple[Message, Family]]:
    """Those of the layers that feed a detector's training, each with the family that reads it."""
    return _claimed(layers, {family.data_layer: family for family in reversed(FAMILIES.values())})


def output_layers(layers: Iterable[Message]) -> list[tuple[Message, Family]]:
    """Those of the layers that give detections, each with the family that reads it."""
    return _claimed(layers, {family.output_layer: family for family in reversed(FAMILIES.values())})


def _claimed(layers: Iterable[Message], owners: Mapping[str, Family]) -> list[tuple[Message, Family]]:
    return [(layer, owners[layer.type]) for layer in layers if layer.type in owners]
