"""One small translation for each layer type. Importing the package fills the registry."""

from converters.layers import (  # noqa: F401
    activation,
    arithmetic,
    convolution,
    detection_evaluate,
    detection_output,
    dropout,
    inputs,
    linear,
    loss,
    multibox_loss,
    normalization,
    pooling,
    prior_box,
    recurrent,
    region_loss,
    regions,
    resampling,
    shape,
    yolo,
)
from converters.layers.boxes import nms, pairwise_iou
from converters.layers.detection_output import DetectionOutput, detection_rows
from converters.layers.matching import pad_labels
from converters.layers.multibox_loss import MultiBoxLoss
from converters.layers.onnx_operator import standard_operator
from converters.layers.prior_box import prior_sizes
from converters.layers.registry import Layer, Translation, register_layer
from converters.layers.rows import DetectionRows, LabelRows

__all__ = [
    "DetectionOutput",
    "DetectionRows",
    "LabelRows",
    "Layer",
    "MultiBoxLoss",
    "Translation",
    "detection_rows",
    "nms",
    "pad_labels",
    "pairwise_iou",
    "prior_sizes",
    "register_layer",
    "standard_operator",
]
