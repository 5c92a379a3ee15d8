"""Dropout, and its variants in other forks."""

import ast
from functools import partial

from torch import Tensor, nn

from converters.layers.registry import Layer, Translation, register_layer, regular


class UnscaledDropout(nn.Module):
    """Leaves the kept values as they are in training, and multiplies all by the kept share in testing."""

    def __init__(self, ratio: float) -> None:
        super().__init__()
        self.ratio = ratio

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.dropout(x, self.ratio, self.training) * (1 - self.ratio)


class SpatialDropout(nn.Module):
    """ENet's dropout of whole channels. Unlike torch's, it divides by the kept share even when it drops nothing."""

    def __init__(self, ratio: float, drops: bool) -> None:
        super().__init__()
        self.ratio, self.drops = ratio, drops

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.dropout2d(x, self.ratio) if self.drops and self.training else x / (1 - self.ratio)


@register_layer("Dropout", note="With Faster R-CNN's `scale_train` and SegNet's `sample_weights_test`.")
def dropout(layer: Layer) -> Translation:
    param = layer.proto.dropout_param
    layer.require(0 <= param.dropout_ratio < 1, "dropout_ratio must be at least 0 and below 1")
    kind = nn.Dropout if param.scale_train else UnscaledDropout
    return regular(partial(kind, param.dropout_ratio), layer.shapes, needs_float32=False)


@register_layer("spatial_dropout.SpatialDropoutLayer", note="ENet's Python layer.")
def spatial_dropout(layer: Layer) -> Translation:
    try:
        settings = ast.literal_eval(layer.proto.python_param.param_str)
        ratio, drops = float(settings["p"]), settings["phase"] == "TRAIN"
    except (SyntaxError, ValueError, TypeError, KeyError):
        raise layer.error("param_str must be like \"{'phase': 'TEST', 'p': '0.1'}\"") from None
    layer.require(0 < ratio < 1, "p must be between 0 and 1")
    return regular(partial(SpatialDropout, ratio, drops), [layer.image_shape()])
