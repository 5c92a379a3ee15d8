"""Other inference engines, each on the same ONNX file and with torch's number of threads."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import torch

from repro.bench.page import OPENVINO_DEFAULT

Inputs: TypeAlias = Mapping[str, np.ndarray]
Engine: TypeAlias = Callable[[], Sequence[np.ndarray]]


def onnx_runtime(model: Path, inputs: Inputs, outputs: Sequence[str]) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs only
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(outputs, dict(inputs))


def openvino(model: Path, inputs: Inputs, outputs: Sequence[str], float32: bool = True) -> Engine:
    """Unless it is asked for `float32`, OpenVINO computes in bfloat16 where the processor has that."""
    # Importing its converter, which is not needed here, would send usage statistics.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    # Pinned threads would keep the other contestants from their cores.
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    request = compiled.create_infer_request()

    def run() -> list[np.ndarray]:
        results = request.infer(dict(inputs), share_inputs=True, share_outputs=True)
        return [results[name] for name in outputs]

    return run


def opencv(model: Path, inputs: Inputs, outputs: Sequence[str]) -> Engine:
    cv2.setNumThreads(torch.get_num_threads())
    net = cv2.dnn.readNetFromONNX(str(model))

    def run() -> Sequence[np.ndarray]:
        for name, values in inputs.items():
            net.setInput(values, name)
        return net.forward(list(outputs))

    return run


PEERS: dict[str, Callable[[Path, Inputs, Sequence[str]], Engine]] = {
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
    "OpenCV": opencv,
    OPENVINO_DEFAULT: partial(openvino, float32=False),
}


def versions() -> dict[str, str]:
    found = {"PyTorch": str(torch.__version__), "OpenCV": cv2.__version__}
    for name, package in (("ONNX Runtime", "onnxruntime"), ("OpenVINO", "openvino")):
        try:
            found[name] = version(package)
        except PackageNotFoundError:
            continue
    return found
