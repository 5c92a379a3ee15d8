"""One small translation for each layer type. Importing the package fills the registry."""

from converters.layers import (  # noqa: F401
    activation,
    arithmetic,
    convolution,
    detection_evaluate,
    detection_output,
    inputs,
    linear,
    loss,
    multibox_loss,
    normalization,
    pooling,
    prior_box,
    recurrent,
    resampling,
    shape,
)
from converters.layers.registry import Layer, Translation, register_layer

__all__ = ["Layer", "Translation", "register_layer"]
