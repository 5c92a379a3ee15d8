"""Building a run's ONNX model, and running it."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from converters import Net, __version__
from converters.export.onnx_model import traceable
from converters.export.tracing import trace
from converters.formats import read_net
from converters.layers import DetectionRows
from repro.data.dataset import Detections, Sample
from repro.export.pixels import net_input
from repro.families import output_layers
from repro.preprocessing import Preprocessing
from repro.run_folder import RunFolder, RunInfo

THRESHOLD = "threshold"  # the name of the constant that a score must exceed
_SAMPLE_SHAPE = (150, 202, 3)


def build_model(run: RunFolder, classes: int, steps: Preprocessing, zoom: float | None) -> onnx.ModelProto:
    """The model from an image to all of its detections, however low their scores."""
    definition = read_net(run.deploy)
    ((layer, family),) = output_layers(definition.layer)
    family.output.lift_caps(layer)
    program = traceable(Net(run.deploy, run.weights, definition=definition), layer.top[:1], free_priors=True).program

    def detect(image: Tensor, threshold: Tensor) -> dict[str, Tensor]:
        pixels, extent = net_input(image, steps, zoom)
        rows = DetectionRows.of(program(pixels)[0])
        size = torch.tensor([image.shape[1], image.shape[0]] * 2).float()
        boxes = (rows.boxes * extent.repeat(2)).clamp(min=0).minimum(size)
        has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        counted = has_area & (rows.label > 0) & (rows.label <= classes) & (rows.score > threshold)
        order = rows.score.argsort(descending=True, stable=True)
        kept = order[counted[order].nonzero()[:, 0]]
        return {"boxes": boxes[kept], "labels": rows.label[kept].long(), "scores": rows.score[kept]}

    samples = {"image": torch.zeros(_SAMPLE_SHAPE, dtype=torch.uint8), THRESHOLD: torch.zeros(())}
    model = trace(detect, samples, {"image": {0: "height", 1: "width"}})
    del model.graph.input[1]
    model.graph.initializer.append(_threshold(-np.inf))
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4
    return model


def _threshold(value: float) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(np.array(value, np.float32), THRESHOLD)


def finish_model(model: onnx.ModelProto, info: RunInfo, threshold: float, zoom: float | None, precision: str) -> None:
    """Set the threshold, and describe the model in its metadata. Every value there is JSON."""
    assert info.preprocessing
    next(each for each in model.graph.initializer if each.name == THRESHOLD).CopyFrom(_threshold(threshold))
    metadata = {
        "classes": info.classes,
        "threshold": threshold,
        "zoom": zoom,
        "preprocessing": asdict(info.preprocessing),
        "precision": precision,
        "input": "image: (height, width, 3) uint8, BGR. The model resizes and normalises it.",
        "outputs": "boxes: xmin, ymin, xmax, ymax in the image's pixels. labels: n is classes[n - 1]. scores: falling.",
    }
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    model.producer_name, model.producer_version, model.graph.name = "uav-repro", __version__, info.net


class OnnxDetector:
    """A model in ONNX Runtime, on the CPU."""

    def __init__(self, model: onnx.ModelProto, classes: Sequence[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.classes = tuple(classes)

    def __call__(self, image: np.ndarray) -> Detections:
        return Detections(*self.session.run(None, {"image": image}))

    def detect_all(self, samples: Sequence[Sample]) -> list[Detections]:
        return [self(sample.read()) for sample in samples]
