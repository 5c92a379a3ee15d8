"""Other engines on the same ONNX file, each in float32 and with torch's number of threads."""

import sys
from collections.abc import Callable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import torch

Engine: TypeAlias = Callable[[], Sequence[np.ndarray]]


def onnx_runtime(model: Path, image: np.ndarray, outputs: Sequence[str]) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs only
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(outputs, {"data": image})


def openvino(model: Path, image: np.ndarray, outputs: Sequence[str]) -> Engine:
    # Importing its converter, which is not needed here, would send usage statistics.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    # Left to itself it computes in bfloat16 where the processor has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(
        core.read_model(model), "CPU", settings | {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    )
    request = compiled.create_infer_request()

    def run() -> list[np.ndarray]:
        results = request.infer([image], share_inputs=True, share_outputs=True)
        return [results[name] for name in outputs]

    return run


def opencv(model: Path, image: np.ndarray, outputs: Sequence[str]) -> Engine:
    cv2.setNumThreads(torch.get_num_threads())
    net = cv2.dnn.readNetFromONNX(str(model))

    def run() -> Sequence[np.ndarray]:
        net.setInput(image)
        return net.forward(list(outputs))

    return run


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino, "OpenCV": opencv}


def versions() -> dict[str, str]:
    found = {"PyTorch": str(torch.__version__), "OpenCV": cv2.__version__}
    for name, package in (("ONNX Runtime", "onnxruntime"), ("OpenVINO", "openvino")):
        try:
            found[name] = version(package)
        except PackageNotFoundError:
            continue
    return found
