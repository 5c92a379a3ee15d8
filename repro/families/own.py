"""A user's own detector, from a folder of prototxts, as a design that trains under any profile."""

import copy
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from converters import CaffeError, Net
from converters.formats import Message, read_net, to_text
from repro.errors import ReproError
from repro.families.family import FAMILIES, Design, data_layers, output_layers
from repro.recipe import FINISH_STAGE, Recipe, Widths

FILES = ("train.prototxt", "deploy.prototxt")
# A backbone is known by the names of two of its layers. The first has 64 channels at the papers' width.
_BACKBONES = {"vgg16": ("conv1_1", "conv1_2"), "resnet50": ("conv1", "res2a_branch1")}


class OwnNet(Design):
    """The layers stay as the user wrote them. The profile gives the data layer, the input size and the solver."""

    def __init__(self, folder: Path) -> None:
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise ReproError(f"{folder}: has no {missing[0]}; a row needs {' and '.join(FILES)}, as in a run folder")
        self.folder = folder
        self.train, self.deploy = (read_net(folder / name) for name in FILES)
        self.texts = dict(zip(FILES, map(to_text, (self.train, self.deploy)), strict=True))
        # The hash makes an edited net another row, so that no row mixes the runs of two versions.
        version = hashlib.sha256("".join(self.texts.values()).encode()).hexdigest()[:6]
        words = re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name).strip("-").lower() or "net"
        self.name = f"{words.removesuffix('-' + version)}-{version}"

        if not (sources := data_layers(self.train.layer)) or not output_layers(self.deploy.layer):
            raise ReproError(
                f"{folder}: is no detector; {FILES[0]} needs a data layer such as AnnotatedData, "
                f"and {FILES[1]} an output layer such as DetectionOutput"
            )
        self.source, reader = sources[0]
        self.family = FAMILIES[reader.paper]  # so that a copy of a paper's modules also starts as they do
        self.model = self.family.design_with(self.source)
        widths = {layer.name: layer.convolution_param.num_output for layer in self.train.layer}
        self.backbone = next((name for name, layers in _BACKBONES.items() if widths.keys() >= set(layers)), None)
        self.full_width = bool(self.backbone) and widths[_BACKBONES[self.backbone or ""][0]] == Widths.stages[0]

    def fitted(self, recipe: Recipe) -> Recipe:
        """A backbone of the papers' width takes the full ImageNet weights and their input scale, in any profile."""
        if not (self.full_width and recipe.widths.narrow):
            return recipe
        return replace(recipe, widths=Widths(pretrained=recipe.widths.pretrained)).changed(input_scale=1)

    def size_multiple(self, recipe: Recipe) -> int:
        return self.model.size_multiple(recipe)

    def build(self, name: str, recipe: Recipe, classes: int, training: bool) -> Message:
        known = output_layers(self.deploy.layer)[-1][0].detection_output_param.num_classes - 1
        if not self.family.one_class and known < classes:
            raise ReproError(f"{self.folder}: its net has {known} classes, and the data set has {classes}")
        net = copy.deepcopy(self.train if training else self.deploy)
        kind = self.source.type if training else "Input"
        own_inputs = [layer for layer in net.layer if layer.type == kind]
        inputs = [layer for layer in self.model.build(name, recipe, classes, training).layer if layer.type == kind]
        for layer in inputs:
            layer.top[:] = own_inputs[0].top if own_inputs else layer.top
        layers = [*inputs, *(layer for layer in net.layer if layer.type != kind)]
        net.ClearField("layer")
        net.layer.extend(layers)
        for layer in net.layer:
            if layer.type == "BatchNorm":
                layer.batch_norm_param.moving_average_fraction = recipe.schedule.average_fraction
        self._require_fit(net, recipe, training)
        return net

    def _require_fit(self, net: Message, recipe: Recipe, training: bool) -> None:
        """Build the net for every input that it will get, so that a fault shows before anything is trained."""
        images, path = recipe.augmentation, self.folder / FILES[not training]
        sides: dict[tuple[str, ...], int] = {(): images.crop if training and images.crop else images.size}
        if training and images.finish:
            sides[(FINISH_STAGE,)] = images.finish[0]
        for stages, side in sides.items():
            try:
                Net(path, phase="TRAIN" if training else "TEST", stages=stages, definition=net)
            except CaffeError as error:
                raise ReproError(f"{error} (with the profile's input of {side} pixels)") from None
