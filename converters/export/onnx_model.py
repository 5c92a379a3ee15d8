"""A net as ONNX with standard operators only, checked in ONNX Runtime."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from converters.errors import CaffeError, first_line
from converters.export.onnx_layers import stand_in
from converters.export.subnet import Subnet, largest_difference, run_sample, sample_inputs, with_batch
from converters.files import PathLike, write_atomically
from converters.graph.liveness import require_room
from converters.graph.node import Node
from converters.layers.registry import Shape
from converters.net import Net

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 17
# These turn a rounding difference into another answer, so the check compares what goes into them, and then
# gives both sides the same.
_DECIDING_TYPES = ("DetectionOutput", "ArgMax", "Accuracy", "Threshold")
# These compute with the image's size in Python, which a trace records as constants.
_SIZE_BOUND_MODULES = ("Pooling", "SpatialPyramidPooling", "PriorBox", "Interp", "Slice", "OnnxDetectionOutput")
_AXIS_NAMES = {0: "batch", 2: "height", 3: "width"}

Shapes = Mapping[str, Shape]


@dataclass(frozen=True)
class OnnxReport:
    difference: float  # from the net, as a share of a blob's largest magnitude
    free_axes: list[str]  # of "batch", "height" and "width"


def export_onnx(net: Net, path: PathLike, outputs: Sequence[str] | None = None, *, fixed: bool = False) -> OnnxReport:
    """Write the net for inference, with its own outputs or any other blobs.

    The batch size, height and width stay free as far as the net allows, unless `fixed` holds them at `net.inputs`.
    An output that has an input's name gets "_out" added.
    """
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError:
        raise CaffeError("ONNX export needs two more packages: pip install onnx onnxruntime") from None
    subnet = Subnet(net, outputs, stand_in)
    if 4 * sum(parameter.numel() for parameter in subnet.parameters()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise CaffeError(f"{net.path}: the weights exceed the 2 GB that an ONNX file can hold")
    for trials in _plans(subnet, fixed):
        try:
            # Sizes that the net itself rejects rule a plan out before the slow trace.
            for shapes in trials[::-1][: len(trials) - 1]:
                run_sample(Subnet(net, outputs), shapes)
            free = _free_axes(trials[0], trials[-1])
            model = _trace(Subnet(net, outputs, stand_in), trials[0], free)
            difference = _check(model, net, subnet.outputs, trials)
            break
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            if len(trials) == 1 and isinstance(error, CaffeError):
                raise
            if len(trials) == 1:
                raise CaffeError(f"{net.path}: the ONNX export failed: {first_line(error)}") from error
    del model.graph.output[len(subnet.outputs) :]
    _drop_unused_weights(model)
    _name_blobs(model, subnet)
    model.graph.name = net.definition.name or "net"
    write_atomically(path, model.SerializeToString())
    return OnnxReport(difference, list(dict.fromkeys(name for axes in free for name in axes.values())))


def _plans(subnet: Subnet, fixed: bool) -> Iterator[list[Shapes]]:
    """The input shapes that one model must serve, from the most general model to the least."""
    one, two = with_batch(subnet.inputs, 1), with_batch(subnet.inputs, 2)
    if not fixed and one != two:
        # Odd sizes test the most; nets that join maps of several scales take multiples of their stride only.
        for rows, columns in ((7, 10), (32, 64)) if all(map(_follows_image_size, subnet.nodes)) else ():
            larger = {name: (*s[:2], s[2] + rows, s[3] + columns) if len(s) == 4 else s for name, s in two.items()}
            if larger != two:
                yield [one, larger]
        yield [one, two]
    require_room(subnet.nodes, subnet.outputs, items=1)
    yield [subnet.inputs]


def _follows_image_size(node: Node) -> bool:
    kind = type(node.module)
    known = kind.__module__.partition(".")[0] in ("torch", "converters")
    return node.module is None or (known and kind.__name__ not in _SIZE_BOUND_MODULES)


def _free_axes(first: Shapes, second: Shapes) -> list[dict[int, str]]:
    return [
        {axis: name for axis, name in _AXIS_NAMES.items() if a[axis : axis + 1] != b[axis : axis + 1]}
        for a, b in zip(first.values(), second.values(), strict=True)
    ]


def _deciding(subnet: Subnet) -> list[tuple[str, nn.Module]]:
    return [(node.name, node.module) for node in subnet.nodes if node.module and node.type in _DECIDING_TYPES]


def _trace(subnet: Subnet, shapes: Shapes, free: Sequence[dict[int, str]]) -> "ModelProto":
    """The model with numbered inputs and outputs. What the deciding layers read follows the real outputs."""
    import onnx

    read: list[Tensor] = []
    for _, module in _deciding(subnet):
        module.register_forward_pre_hook(lambda _, bottoms: read.extend(bottoms))
    subnet.register_forward_hook(lambda _, inputs, outputs: (*outputs, *read))
    # Two images need not be of one size, so only the batch's name is common to all inputs.
    axes = {
        f"input:{index}": {axis: f"{name}_{index}" if axis and index else name for axis, name in names.items()}
        for index, names in enumerate(free)
    }
    buffer = io.BytesIO()
    # On a failure the exporter prints its whole graph, whatever it is told.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(torch._C, "_jit_onnx_log"), torch.no_grad():
        # The tracing exporter needs no further package, and takes seconds where the other takes minutes.
        torch.onnx.export(
            subnet,
            sample_inputs(shapes),
            buffer,  # type: ignore[arg-type]
            input_names=list(axes),
            output_names=[f"output:{index}" for index in range(len(subnet.outputs))],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _check(model: "ModelProto", net: Net, outputs: Sequence[str], trials: Sequence[Shapes]) -> float:
    import onnxruntime

    if foreign := {node.domain for node in model.graph.node} - {""}:
        raise ValueError(f"it needs operators of {min(foreign)!r}")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.add_session_config_entry("session.disable_prepacking", "1")  # it runs twice at most
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    differences = []
    for shapes in trials:
        given = {f"input:{index}": x.numpy() for index, x in enumerate(sample_inputs(shapes))}
        results = session.run(None, {entry.name: given[entry.name] for entry in session.get_inputs()})
        differences += _differences(Subnet(net, outputs), shapes, [torch.tensor(result) for result in results])
    return float(np.max(differences))


def _differences(subnet: Subnet, shapes: Shapes, results: Sequence[Tensor]) -> list[float]:
    read, pairs = iter(results[len(subnet.outputs) :]), list[tuple[str, Tensor, Tensor]]()
    names = {module: name for name, module in _deciding(subnet)}

    def exchange(module: nn.Module, bottoms: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        theirs = tuple(next(read) for _ in bottoms)
        pairs.extend((f"a bottom of {names[module]}", a, b) for a, b in zip(bottoms, theirs, strict=True))
        return theirs

    for module in names:
        module.register_forward_pre_hook(exchange)
    expected = run_sample(subnet, shapes)
    return [largest_difference(*pair) for pair in (*pairs, *zip(subnet.outputs, expected, results, strict=False))]


def _drop_unused_weights(model: "ModelProto") -> None:
    used = {name for node in model.graph.node for name in node.input} | {entry.name for entry in model.graph.output}
    for index, weight in reversed(list(enumerate(model.graph.initializer))):
        if weight.name not in used:
            del model.graph.initializer[index]


def _name_blobs(model: "ModelProto", subnet: Subnet) -> None:
    """Give the inputs and outputs their blobs' names, which the exporter rejects if they are numbers."""
    graph, taken = model.graph, set[str]()

    def unique(name: str) -> str:
        while name in taken or not name:
            name += "_out"
        taken.add(name)
        return name

    names = {f"input:{index}": unique(name) for index, name in enumerate(subnet.inputs)}
    names |= {f"output:{index}": unique(name) for index, name in enumerate(subnet.outputs)}
    names[""] = ""  # an operand that is left out

    def renamed(name: str) -> str:
        if name not in names:
            names[name] = unique(name)
        return names[name]

    for entry in (*graph.input, *graph.output, *graph.value_info):
        entry.name = renamed(entry.name)
    for weight in graph.initializer:
        weight.name = renamed(weight.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
