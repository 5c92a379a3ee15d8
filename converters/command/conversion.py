"""What the prototxt2torch command does, once its arguments are read."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from converters.command.loading import load_net
from converters.command.request import Request
from converters.command.summary import blob_lines, layer_table, weight_lines
from converters.errors import CaffeError
from converters.export.folder import staged
from converters.export.source import SOURCE_FILE, WEIGHTS_FILE, export_source
from converters.layers.detection_evaluate import DetectionEvaluate
from converters.net import Net, choose_device
from converters.net.weights import save_weights

ONNX_FILE = "model.onnx"


def convert(request: Request) -> None:
    # Exports are made and checked on the CPU, so a GPU that nobody asked for must not stop them.
    device = choose_device(request.device if request.image or request.device != "auto" else "cpu")
    net = load_net(request)
    outputs = list(request.outputs) or _runnable_outputs(net)
    lines = blob_lines(net, outputs) + (weight_lines(net) if request.weights else [])
    if request.folder or request.caffemodel or request.image:
        lines += _check_weights(request, net, outputs)
    elif not request.graph:
        lines = [layer_table(net), "", *lines]
    with ExitStack() as stack:  # no file appears before all the work is done

        def draft(path: Path) -> Path:
            return stack.enter_context(staged(path.parent, request.force)) / path.name

        if request.image:
            from converters.command.running import run_image

            lines += run_image(net, outputs, request, device, draft)
        if request.graph:
            from converters.export.drawing import draw

            draw(net.graph.subgraph(outputs), draft(request.graph), request.graph_from)
            lines.append(f"Wrote {request.graph}")
        if request.caffemodel:
            save_weights(net.graph.subgraph(outputs).nodes, net.definition.name, draft(request.caffemodel))
            lines.append(f"Wrote {request.caffemodel}")
        if request.folder:
            scratch = stack.enter_context(staged(request.folder, request.force))
            lines += _export(net, outputs, scratch, request.folder, request.onnx)
    print(*lines, sep="\n")


def _check_weights(request: Request, net: Net, outputs: Sequence[str]) -> list[str]:
    needed = {node.name for node in net.graph.subgraph(outputs).nodes}
    missing = [name for name in net.report.left_at_filler if name in needed]
    if request.weights and missing and not request.allow_missing_weights:
        raise CaffeError(
            f"{request.weights}: has no weights for {len(missing)} of the net's layers: {', '.join(missing[:5])}"
            f"{', ...' * (len(missing) > 5)}; --allow-missing-weights goes on with their fillers' values"
        )
    return ["Weights: no file was given, so every layer has its filler's values"] * bool(
        missing and not request.weights
    )


def _export(net: Net, outputs: Sequence[str], scratch: Path, folder: Path, onnx: bool) -> list[str]:
    difference = export_source(net, scratch, outputs)
    lines = [f"Wrote {folder / SOURCE_FILE} and {WEIGHTS_FILE}; {_difference(difference)}"]
    if onnx:
        from converters.export.onnx_model import export_onnx

        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every operator of an absent torchvision
        report = export_onnx(net, scratch / ONNX_FILE, outputs)
        sizes = f"any {', '.join(report.free_axes)}" if report.free_axes else "the input shapes above"
        lines.append(f"Wrote {folder / ONNX_FILE} for {sizes}; {_difference(report.difference)}")
    return lines


def _difference(share: float) -> str:
    if math.isnan(share):
        return "not checked: on random inputs, an output of Net has no finite value"
    return f"largest difference from Net: {share:.1e}"


def _runnable_outputs(net: Net) -> list[str]:
    """The net's outputs. A DetectionEvaluate whose name_size_file is absent gives way to the detections it reads."""
    substitutes = {
        node.tops[0]: node.bottoms[0]
        for node in net.nodes
        if isinstance(node.module, DetectionEvaluate) and node.module.missing
    }
    return [substitutes.get(name, name) for name in net.outputs]
