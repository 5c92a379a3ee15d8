"""Eight-bit convolutions by ONNX Runtime's quantiser, and what they cost and gain."""

import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quant_pre_process, quantize_static

from repro.data.dataset import Sample
from repro.export.model import OnnxDetector

TIMED_IMAGES = 12
_LARGEST_SIDE = 2048  # the quantiser runs the model without freeing memory as it goes


class _Images(CalibrationDataReader):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.images = (np.ascontiguousarray(sample.read()[:_LARGEST_SIDE, :_LARGEST_SIDE]) for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"image": image} for image in self.images), None)


def quantized(model: onnx.ModelProto, samples: Sequence[Sample]) -> onnx.ModelProto:
    """The model with int8 convolutions. The ranges of their inputs and outputs are measured on `samples`."""
    with TemporaryDirectory() as scratch:
        plain, folded, result = (Path(scratch, name) for name in ("plain.onnx", "folded.onnx", "int8.onnx"))
        onnx.save(model, plain)
        quant_pre_process(plain, folded, skip_symbolic_shape=True)  # this folds BatchNorm into the convolutions
        quantize_static(
            folded,
            result,
            _Images(samples),
            op_types_to_quantize=["Conv", "Relu", "MaxPool"],
            per_channel=True,
            reduce_range=True,  # without VNNI, an x86 CPU's sums of eight-bit products overflow
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(result)


def milliseconds(detectors: Sequence[OnnxDetector], samples: Sequence[Sample]) -> list[float]:
    """Each detector's median time for an image. They take turns, so that other load on the machine hits all alike."""

    def timed(detector: OnnxDetector, image: np.ndarray) -> float:
        start = time.perf_counter()
        detector(image)
        return 1000 * (time.perf_counter() - start)

    images = (sample.read() for sample in samples[:: -(-len(samples) // TIMED_IMAGES)])
    return np.median([[timed(detector, image) for detector in detectors] for image in images], 0).tolist()
