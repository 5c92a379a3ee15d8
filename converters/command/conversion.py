"""What the prototxt2torch command does, once its arguments are read."""

import importlib.util
import logging
import math
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from converters.command.summary import blob_lines, layer_table, weight_lines
from converters.errors import CaffeError, first_line
from converters.export.folder import staged
from converters.export.source import SOURCE_FILE, WEIGHTS_FILE, export_source
from converters.formats.prototxt import read_net
from converters.formats.schema import Message, enum_name
from converters.graph.build import is_included, net_state
from converters.layers.detection_evaluate import DetectionEvaluate
from converters.layers.registry import Layer, Shape
from converters.net import Net

ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class Request:
    prototxt: Path
    weights: Path | None
    folder: Path | None
    onnx: bool
    input_shapes: Sequence[str]
    outputs: Sequence[str]
    phase: str | None
    stages: Sequence[str]
    level: int | None
    plugins: Sequence[Path]
    allow_missing_weights: bool
    force: bool


def convert(request: Request) -> None:
    if request.onnx and request.folder is None:
        raise CaffeError("--onnx needs a folder to write to: add -o DIR")
    if abs(request.level or 0) >= 2**31:
        raise CaffeError(f"--level {request.level} is out of range")
    for plugin in request.plugins:
        import_plugin(plugin)
    net = _load(request)
    outputs = list(request.outputs) or _runnable_outputs(net)
    lines = blob_lines(net, outputs) + (weight_lines(net) if request.weights else [])
    if request.folder is None:
        print(layer_table(net), "", *lines, sep="\n")
        return
    needed = {node.name for node in net.graph.subgraph(outputs).nodes}
    missing = [name for name in net.report.left_at_filler if name in needed]
    if request.weights and missing and not request.allow_missing_weights:
        raise CaffeError(
            f"{request.weights}: has no weights for {len(missing)} of the net's layers: {', '.join(missing[:5])}"
            f"{', ...' * (len(missing) > 5)}; --allow-missing-weights writes them with their fillers' values"
        )
    if not request.weights and missing:
        lines.append("Weights: no file was given, so every layer has its filler's values")
    with staged(request.folder, request.force) as scratch:
        difference = export_source(net, scratch, outputs)
        lines.append(f"Wrote {request.folder / SOURCE_FILE} and {WEIGHTS_FILE}; {_difference(difference)}")
        if request.onnx:
            from converters.export.onnx_model import export_onnx

            logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every operator of an absent torchvision
            report = export_onnx(net, scratch / ONNX_FILE, outputs)
            sizes = f"any {', '.join(report.free_axes)}" if report.free_axes else "the input shapes above"
            lines.append(f"Wrote {request.folder / ONNX_FILE} for {sizes}; {_difference(report.difference)}")
    print(*lines, sep="\n")


def _difference(share: float) -> str:
    if math.isnan(share):
        return "not checked: on random inputs, an output of Net has no finite value"
    return f"largest difference from Net: {share:.1e}"


def import_plugin(path: Path) -> None:
    """Run a user's file, which registers layers. It may import its neighbours."""
    name = f"plugin_{len(sys.modules)}"  # its own name could be that of a module in use
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise CaffeError(f"{path}: --plugin needs a Python file")
    sys.path.append(str(path.resolve().parent))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        raise CaffeError(
            f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {first_line(error)}"
        ) from None


def _load(request: Request) -> Net:
    definition = read_net(request.prototxt)

    def sources(phase: str) -> list[Message]:
        state = net_state(definition, phase, request.stages, request.level)
        layers = [Layer(proto, [], phase, request.prototxt) for proto in definition.layer if not proto.bottom]
        return [layer.proto for layer in layers if is_included(layer, state)]

    phase = request.phase or enum_name(definition.state, "phase")
    phase = "TRAIN" if not request.phase and not sources(phase) and sources("TRAIN") else phase
    shapes = _input_shapes(request.input_shapes, [top for proto in sources(phase) for top in proto.top])
    torch.manual_seed(0)  # the same command writes the same fillers' values
    with warnings.catch_warnings(action="ignore"):  # the report says which layers got no weights
        return Net(
            request.prototxt,
            request.weights,
            phase,
            request.stages,
            request.level,
            input_shapes=shapes,
            definition=definition,
        )


def _input_shapes(arguments: Sequence[str], inputs: Sequence[str]) -> dict[str, Shape]:
    """Parse "data=1,3,224,224", or "1,3,224,224" for the first input that has no shape yet."""
    shapes: dict[str, Shape] = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        dims = re.split(r"\s*[,x\s]\s*", sizes.strip("()[], "))
        if not all(re.fullmatch("[1-9][0-9]{0,9}", dim) for dim in dims):
            raise CaffeError(f"--input-shape takes sizes such as 1,3,224,224 or data=1,3,224,224, not {argument!r}")
        name = name or next((name for name in inputs if name not in shapes), "")
        if name not in inputs:
            raise CaffeError(f"--input-shape {argument}: the net's inputs are {list(inputs)}")
        shapes[name] = tuple(map(int, dims))
    return shapes


def _runnable_outputs(net: Net) -> list[str]:
    """The net's outputs. A DetectionEvaluate whose name_size_file is absent gives way to the detections it reads."""
    substitutes = {
        node.tops[0]: node.bottoms[0]
        for node in net.nodes
        if isinstance(node.module, DetectionEvaluate) and node.module.missing
    }
    return [substitutes.get(name, name) for name in net.outputs]
