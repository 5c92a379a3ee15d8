"""GANet's own layer types. Their settings are JSON in python_param.param_str."""

import json
from functools import partial
from typing import Any

from converters.layers import Layer, Translation, register_layer
from repro.families.ganet.corner_voting import CornerVoting, OnnxCornerVoting
from repro.families.ganet.maps import DiceLoss, GANetTargets, IoULoss


def settings(layer: Layer, *names: str) -> dict[str, Any]:
    values = json.loads(layer.proto.python_param.param_str or "{}")
    layer.require(isinstance(values, dict) and set(values) == set(names), f"param_str must give {', '.join(names)}")
    return values


@register_layer("GANetData", bottoms=0, tops=2)
def ganet_data(layer: Layer) -> Translation:
    side = layer.proto.transform_param.crop_size
    return Translation(None, [(layer.proto.data_param.batch_size, 3, side, side), (1, 1, 1, 8)])


@register_layer("GANetTargets", bottoms=3, tops=4)
def ganet_targets(layer: Layer) -> Translation:
    batch, _, *size = layer.image_shape(2)
    shapes = [(batch, channels, *size) for channels in (1, 4, 4)]
    return Translation(partial(GANetTargets, **settings(layer, "stride")), [*shapes, (batch, 1)])


@register_layer("DiceLoss", "IoULoss", bottoms=2, loss=True)
def map_loss(layer: Layer) -> Translation:
    layer.require(layer.image_shape() == layer.shapes[1], f"the bottoms differ in shape: {list(layer.shapes)}")
    return Translation(partial(DiceLoss if layer.proto.type == "DiceLoss" else IoULoss), [()])


@register_layer("CornerVoting", bottoms=(3, 4), tops=(1, 2))
def corner_voting(layer: Layer) -> Translation:
    values, tops = settings(layer, "stride", "mu", "nms", "epsilon", "kappa"), len(layer.proto.top)
    layer.require(len(layer.shapes) == 4 or not values["kappa"], "kappa needs the corner maps as a fourth bottom")
    build, shapes = partial(CornerVoting, **values, votes=tops == 2), [(1, 1, 1, 7), (1,)][:tops]
    return Translation(build, shapes, onnx_form=OnnxCornerVoting, any_image_size=True, discrete=True)
