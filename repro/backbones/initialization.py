"""The weights that a training net starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from converters import Net
from converters.data import image_blob
from repro.backbones import nets as backbones
from repro.backbones.narrowing import narrow
from repro.backbones.pretrained import Pretrained
from repro.data.dataset import Sample
from repro.errors import ReproError
from repro.net_builder import NetBuilder
from repro.recipe import DEMO, MEAN, Recipe, Widths

CALIBRATION_IMAGES = 48
CALIBRATION_SIDE = 192
_FULL_WIDTH = replace(DEMO, widths=Widths())  # a backbone's layers depend on the widths alone


def backbone_net(source: Pretrained, recipe: Recipe) -> Net:
    net = NetBuilder(source.backbone, recipe)
    net.input(CALIBRATION_SIDE, CALIBRATION_SIDE)
    if source.backbone == "vgg16":
        backbones.vgg_fc(net, net.max_pool("pool5", backbones.vgg(net)))
    else:
        backbones.resnet(net, stride_first=source.from_caffe)
    return Net(source.backbone, definition=net.net)


def load_pretrained(net: Net, source: Pretrained) -> None:
    """Load a full-width backbone. Each of its layers in the net must be in the file."""
    weights, backbone = source.read(), backbone_net(source, _FULL_WIDTH)
    needed = set(backbone.params) - {backbones.SIZE_ONLY}
    _require_same_strides(net, backbone, source)
    if missing := [name for name in net.params if name in needed and name not in weights]:
        raise ReproError(f"{source.file}: has no layer {missing[0]!r}; is it {source.backbone}?")
    net.load(weights, source.origin)


def _require_same_strides(net: Net, backbone: Net, source: Pretrained) -> None:
    """Caffe's ResNet-50 and timm's have the same names and shapes, but halve the size in different layers."""
    convolutions = (node for node in backbone.nodes if node.name.endswith("a_branch2a"))
    strides = {node.name: node.module.stride for node in convolutions if isinstance(node.module, nn.Conv2d)}
    for node in net.nodes:
        if node.name in strides and (stride := getattr(node.module, "stride", None)) != strides[node.name]:
            raise ReproError(
                f"{net.path}: layer {node.name!r} has the stride {stride}, and {source.origin} was trained with "
                f"{strides[node.name]}; Caffe's ResNet-50 and timm's differ in this"
            )


def load_narrowed(net: Net, source: Pretrained, recipe: Recipe, samples: Sequence[Sample], cache: Path | None) -> None:
    """Load the backbone narrowed to the recipe's width. All rows of a table share the file `cache`."""
    with TemporaryDirectory() as scratch:
        path = cache or Path(scratch, "backbone.caffemodel")
        if not path.exists():
            write_narrowed(source, recipe, samples, path)
        net.load(path)


def write_narrowed(source: Pretrained, recipe: Recipe, samples: Sequence[Sample], path: Path) -> None:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        wide, student = backbone_net(source, _FULL_WIDTH), backbone_net(source, recipe)
        load_pretrained(wide, source)
    narrow(wide, student, _calibration_images(samples), recipe.augmentation.input_scale)
    student.save(path)


def _calibration_images(samples: Sequence[Sample]) -> Tensor:
    """Cut crops around training objects, so that narrowing keeps the channels which respond to such objects."""
    rng = np.random.default_rng(0)
    labelled = [sample for sample in samples if len(sample.boxes)]
    crops = []
    for index in rng.choice(len(labelled), CALIBRATION_IMAGES, replace=len(labelled) < CALIBRATION_IMAGES):
        sample = labelled[index]
        half = np.minimum(CALIBRATION_SIDE, sample.size) / 2
        centre = rng.choice(sample.boxes).reshape(2, 2).mean(0).clip(half, sample.size - half)
        crops.append(cv2.getRectSubPix(sample.read(), (CALIBRATION_SIDE,) * 2, tuple(centre.round() - 0.5)))
    return image_blob(crops) - torch.tensor(MEAN).float()[:, None, None]
