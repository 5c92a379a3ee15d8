"""What the translator's tests share: the recordings, and short ways to write a net."""

import json
from pathlib import Path

import numpy as np
import torch

from converters import Net
from converters.export.onnx_model import export_onnx
from converters.export.source import export_source, import_model

RECORDINGS = Path(__file__).parent / "recordings"
CASES = {folder.name: json.loads((folder / "case.json").read_text()) for folder in sorted(RECORDINGS.glob("*/"))}
REFUSED = {"relu_inplace_alias": "'relu' changes in place", "relu_inplace_overwritten": "layer 'bias'"}
FORWARD_CASES = [name for name, case in CASES.items() if "steps" not in case and name not in REFUSED]
RANDOM = "weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' std: 0.1 }"


def assert_matches(actual, expected, what="", tolerance=1e-4):
    actual, expected = (
        x.detach().numpy() if isinstance(x, torch.Tensor) else np.asarray(x) for x in (actual, expected)
    )
    assert actual.shape == expected.shape, what
    scale = np.abs(expected[np.abs(expected) < 1e38]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-12, err_msg=what)


def assert_all_match(actual, expected, tolerance=1e-4):
    assert set(actual) == set(expected)
    for name, value in expected.items():
        assert_matches(actual[name], value, name, tolerance)


def weights_of(name):
    path = RECORDINGS / name / CASES[name].get("weights", "weights.caffemodel")
    return path if path.exists() else None


def load_recording(name):
    case = CASES[name]
    state = (case["phase"], case.get("stages", ()), case.get("level"))
    return Net(RECORDINGS / name / "net.prototxt", weights_of(name), *state)


def layer(kind, bottoms="x", tops="y", body="", name=None):
    """One layer as text. Bottoms and tops are lists, or words in a string; it is named after its first top."""
    bottoms, tops = (names.split() if isinstance(names, str) else names for names in (bottoms, tops))
    fields = [("name", name or tops[0]), ("type", kind), *(("bottom", b) for b in bottoms), *(("top", t) for t in tops)]
    return (
        f"layer {{ {' '.join(f'{key}: {json.dumps(value, ensure_ascii=False)}' for key, value in fields)} {body} }}\n"
    )


def inputs(**shapes):
    return "".join(
        layer("Input", "", [name], f"input_param {{ shape {{ dim: {list(shape)} }} }}")
        for name, shape in shapes.items()
    )


def convolution(bottom="x", top="y", outputs=2, fields="kernel_size: 1", body="", name=None):
    param = f"convolution_param {{ num_output: {outputs} {fields} {RANDOM} }}"
    return layer("Convolution", [bottom], [top], f"{param} {body}", name)


def inner_product(bottom="x", top="y", outputs=2, body=""):
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ num_output: {outputs} {RANDOM} }} {body}")


def run_onnx(path, feed):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, {entry.name: np.asarray(feed[entry.name]) for entry in session.get_inputs()})
    return {entry.name: result for entry, result in zip(session.get_outputs(), results, strict=True)}


def assert_every_form_gives(net, feed, expected, folder):
    export_source(net, folder)
    export_onnx(net, folder / "net.onnx")
    for outputs in (net(**feed), import_model(folder).load()(**feed), run_onnx(folder / "net.onnx", feed)):
        assert_all_match(outputs, expected)
