"""A net as ONNX with standard operators only, checked in ONNX Runtime."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from converters.errors import CaffeError, first_line
from converters.export.checking import (
    Shapes,
    inference_graph,
    largest_difference,
    run_sample,
    sample_inputs,
    with_batch,
)
from converters.files import PathLike, write_atomically
from converters.graph import Graph, Node
from converters.graph.liveness import require_room
from converters.layers.prior_box import PriorBox, TracedPriorBox
from converters.layers.suppression import Suppression
from converters.limits import MAX_BINARY_BYTES
from converters.net import Net

if TYPE_CHECKING:
    from onnx import ModelProto

_AXES = {"batch": 0, "height": 2, "width": 3}


@dataclass(frozen=True)
class OnnxReport:
    difference: float  # from the net, as a share of a blob's largest magnitude
    free_axes: list[str]  # of "batch", "height" and "width"


def traceable(net: Net, outputs: Sequence[str] | None = None, *, free_priors: bool = False) -> Graph:
    """The net with each layer in its ONNX form. Call its `program` in a function that you give to `trace`.

    With `free_priors`, PriorBox follows the input's size instead of becoming a constant. So does a DetectionOutput
    without `top_k` and `keep_top_k`.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise CaffeError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
    graph = inference_graph(net, outputs)
    if 4 * sum(blob.numel() for blob in {blob for node in graph.nodes for blob in node.blobs}) >= MAX_BINARY_BYTES:
        raise CaffeError(f"{net.path}: the weights exceed the 2 GB that an ONNX file can hold")

    def form(node: Node) -> nn.Module | None:
        if node.translation.onnx_form is None:
            raise node.layer.error("has no ONNX form; export the deploy net, or choose earlier blobs with --output")
        if free_priors and isinstance(node.module, PriorBox):
            return TracedPriorBox(node.module)
        return None if node.module is None else node.translation.onnx_form(node.module)

    return graph.with_modules(form)


def build_onnx(net: Net, outputs: Sequence[str] | None = None, shapes: Shapes | None = None) -> "ModelProto":
    """The net as an ONNX model in memory, for inputs of exactly these shapes. It costs about one forward pass."""
    graph = traceable(net, outputs)
    return _trace(graph, [shapes or graph.inputs], probe=False)


def export_onnx(net: Net, path: PathLike, outputs: Sequence[str] | None = None, *, fixed: bool = False) -> OnnxReport:
    """Write the net for inference, with its own outputs or any other blobs, once it gives the net's results.

    The batch size, height and width stay free as far as the net allows, unless `fixed` holds them at `net.inputs`.
    An output that has an input's name gets "_out" added.
    """
    graph = traceable(net, outputs)
    for trials in _trials(graph, fixed):
        try:
            model = _trace(traceable(net, outputs), trials, probe=True)
            difference = _check(model, net, graph.outputs, trials)
            break
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            if len(trials) == 1 and isinstance(error, CaffeError):
                raise
            if len(trials) == 1:
                raise CaffeError(f"{net.path}: the ONNX export failed: {first_line(error)}") from error
    from converters.export.onnx_graph import prune

    del model.graph.output[len(graph.outputs) :]
    prune(model)
    model.graph.name = net.definition.name or "net"
    write_atomically(path, model.SerializeToString())
    free = {axis for axes in _free_axes(trials).values() for axis in axes}
    return OnnxReport(difference, [name for name, axis in _AXES.items() if axis in free])


def _trials(graph: Graph, fixed: bool) -> Iterator[list[Shapes]]:
    """Lists of input shapes for one model to serve, from the most general model to the least."""
    one = with_batch(graph.inputs, 1)
    # Odd sizes test the most, but nets that join maps of several scales take only multiples of their stride.
    growths = [(7, 10), (32, 64)] if _takes_any_image_size(graph) else []
    for batch, (rows, columns) in [(batch, growth) for batch in (2, 1) for growth in (*growths, (0, 0))]:
        shapes = with_batch(graph.inputs, batch).items()
        other = {name: (*s[:2], s[2] + rows, s[3] + columns) if len(s) == 4 else s for name, s in shapes}
        if not fixed and other != one and (batch == 2 or one == graph.inputs):
            yield [one, other]
    require_room(graph.nodes, graph.outputs, items=1)
    yield [graph.inputs]


def _takes_any_image_size(graph: Graph) -> bool:
    growing = {name for name, shape in graph.inputs.items() if len(shape) == 4}  # the blobs that grow with the image
    for node in graph.nodes:
        if growing.intersection(node.bottoms):
            if not node.translation.any_image_size:
                return False
            growing = growing - {*node.tops} if node.translation.fixed_size_tops else growing | {*node.tops}
    return True


def _free_axes(trials: Sequence[Shapes]) -> dict[str, dict[int, str]]:
    """The axes on which the trials differ. Each input has its own names for them, since sizes need not agree."""
    return {
        blob: {
            axis: f"{name}_{index}" if index else name
            for name, axis in _AXES.items()
            if shape[axis : axis + 1] != trials[-1][blob][axis : axis + 1]
        }
        for index, (blob, shape) in enumerate(trials[0].items())
    }


def _discrete_modules(graph: Graph) -> dict[nn.Module, str]:
    """The modules of the discrete layers and the suppressions inside them, each with its layer's name."""
    return {
        part: node.name
        for node in graph.nodes
        if node.module is not None and node.translation.discrete
        for part in node.module.modules()
        if part is node.module or isinstance(part, Suppression)
    }


def _trace(graph: Graph, trials: Sequence[Shapes], probe: bool) -> "ModelProto":
    """With `probe`, what the discrete modules read becomes further outputs, after the graph's own."""
    from converters.export.tracing import trace

    bottoms: list[Tensor] = []
    for module in _discrete_modules(graph) if probe else ():
        module.register_forward_pre_hook(lambda _, given: bottoms.extend(given))

    def run(*inputs: Tensor) -> Mapping[str, Tensor]:
        results: dict[str, Tensor] = {}
        outputs = graph.program(*inputs)
        for name, blob in [
            *zip(graph.outputs, outputs, strict=True),
            *((f"probe{i}", x) for i, x in enumerate(bottoms)),
        ]:
            while not name or name in graph.inputs or name in results:
                name += "_out"
            results[name] = blob
        return results

    return trace(run, sample_inputs({name: trials[-1][name] for name in graph.inputs}), _free_axes(trials))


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
        samples = sample_inputs(shapes)
        results = session.run(None, {entry.name: samples[entry.name].numpy() for entry in session.get_inputs()})
        differences += _differences(inference_graph(net, outputs), shapes, [torch.tensor(y) for y in results])
    return float(np.max(differences))


def _differences(graph: Graph, shapes: Shapes, results: Sequence[Tensor]) -> list[float]:
    """Compare the net's outputs with ONNX Runtime's results.

    A discrete layer could magnify a rounding error, so its bottoms are compared too, and it runs on ONNX Runtime's.
    """
    probes, differences = iter(results[len(graph.outputs) :]), list[float]()
    names = _discrete_modules(graph)

    def exchange(module: nn.Module, bottoms: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        theirs = tuple(next(probes) for _ in bottoms)
        differences.extend(map(largest_difference, [f"a bottom of {names[module]}"] * len(theirs), bottoms, theirs))
        return theirs

    for module in names:
        module.register_forward_pre_hook(exchange)
    expected = run_sample(graph, shapes)
    return differences + list(map(largest_difference, expected, expected.values(), results))
