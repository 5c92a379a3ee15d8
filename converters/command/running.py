"""--image: running a net on one image, describing its outputs, and saving blobs."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from converters.command.preprocessing import prepare
from converters.command.request import Request
from converters.command.summary import printable, shape_text
from converters.errors import CaffeError
from converters.export.checking import inference_graph
from converters.formats import pb, read_prototxt
from converters.formats.files import read_bytes
from converters.graph import Graph
from converters.layers.rows import DetectionRows
from converters.limits import MAX_PROTOTXT_BYTES
from converters.net import Net, true_float32

TOP_CLASSES, TOP_DETECTIONS = 5, 10
_PICTURES = (".png", ".jpg", ".jpeg")


@torch.no_grad()
def run_image(
    net: Net, outputs: Sequence[str], request: Request, device: torch.device, draft: Callable[[Path], Path]
) -> list[str]:
    """Returns the lines to print. `draft` gives the path at which to write a file that the user named."""
    assert request.image is not None
    saved = [_blob_and_file(argument) for argument in request.save]
    labels = _read_labels(request.labels) if request.labels else {}
    inputs, lines = prepare(net.graph, request.image, request)
    shown = _computable(net.graph.subgraph(outputs), inputs)
    if left_out := [name for name in outputs if name not in shown]:
        lines.append(f"Left out, since they need more than an image: {', '.join(map(printable, left_out))}")
    graph = inference_graph(net, [*shown, *(name for name, _ in saved)] or list(inputs))
    inputs = {name: x.to(device) for name, x in net.checked_inputs(inputs, graph.inputs).items()}
    if device != net.device:  # the net itself stays on the CPU, for the exports
        graph = graph.with_modules(lambda node: None if node.module is None else copy.deepcopy(node.module).to(device))
    with true_float32(device):
        blobs = {name: blob.cpu() for name, blob in _run(graph, inputs).items()}
    for name in shown:
        names = _detector_labels(graph, name, labels) if _is_detections(blobs[name]) else labels
        lines += _describe(name, blobs[name], names)
    if labels and not any(_is_scores(blobs[name], labels) or _is_detections(blobs[name]) for name in shown):
        sizes = ", ".join(f"{printable(name)} {shape_text(blobs[name].shape)}" for name in shown)
        raise CaffeError(f"{request.labels}: its {len(labels)} names fit none of the outputs: {sizes}")
    for name, path in saved:
        _save(blobs[name], draft(path), request.rgb)
        lines.append(f"Wrote {path}: {printable(name)} {shape_text(blobs[name].shape)}")
    return lines


def _computable(graph: Graph, given: Collection[str]) -> list[str]:
    """The outputs that the given inputs decide. A layer that also needs labels gives way to its other bottoms."""
    known, substitutes = set(given), []
    for node in graph.nodes:
        if node.module is None:
            known.update(node.tops if node.type == "DummyData" else ())
        elif known.issuperset(node.bottoms):
            known.update(node.tops)
        else:
            substitutes += [name for name in node.bottoms if name in known and name not in graph.inputs]
            known.difference_update(node.tops)
    return list(dict.fromkeys([*(name for name in graph.outputs if name in known), *substitutes]))


def _run(graph: Graph, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    try:
        return graph.program.run(inputs)
    except CaffeError:  # the net may take its declared batch size only
        return graph.program.run(
            {name: inputs[name].expand(n, *inputs[name].shape[1:]) for name, (n, *_) in graph.inputs.items()}
        )


def _read_labels(path: Path) -> dict[int, str]:
    if path.suffix.lower() in (".prototxt", ".pbtxt"):
        labels = {item.label: item.display_name or item.name for item in read_prototxt(path, pb.LabelMap()).item}
    else:
        text = read_bytes(path, MAX_PROTOTXT_BYTES).decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise CaffeError(f"{path}: not UTF-8 text (a file saved as UTF-16?)")
        labels = dict(enumerate(filter(None, map(str.strip, text.splitlines()))))
    if not labels:
        raise CaffeError(f"{path}: lists no class")
    return labels


def _is_scores(blob: Tensor, labels: Mapping[int, str]) -> bool:
    """Whether the blob holds one value for each class, as (1, C) or (1, C, 1, 1)."""
    return blob.ndim > 1 and 1 < blob.shape[1] == blob.numel() and len(labels) in (0, blob.shape[1])


def _is_detections(blob: Tensor) -> bool:
    return blob.ndim == 4 and blob.shape[:2] == (1, 1) and blob.shape[3] == 7 and not blob[..., 0].any()


def _detector_labels(graph: Graph, blob: str, labels: Mapping[int, str]) -> Mapping[int, str]:
    """Most detectors keep class 0 for the background, which a list of names may leave out."""
    node = next(node for node in reversed(graph.nodes) if blob in node.tops)
    proto = node.layer.proto
    if node.type == "DetectionOutput":  # SSD's counts the background among its classes, and caffe-yolov2's has none
        omitted = len(labels) == proto.detection_output_param.num_classes - 1
    else:
        omitted = len(labels) in (
            proto.yolo_detection_output_param.num_classes,
            proto.yolov3_detection_output_param.num_classes,
        )
    return {label + 1: name for label, name in labels.items()} if omitted and 0 in labels else labels


def _describe(name: str, blob: Tensor, labels: Mapping[int, str]) -> list[str]:
    head = f"{printable(name)}: {shape_text(blob.shape)}"
    if _is_detections(blob):
        rows = DetectionRows.of(blob)
        found = [int(i) for i in rows.score.argsort(descending=True, stable=True) if rows.label[i] >= 0]
        lines = [f"{head}, {len(found)} detection(s)" + "; score, box and class of the best:" * bool(found)]
        for i in found[:TOP_DETECTIONS]:
            box, label = " ".join(f"{value:6.3f}" for value in rows.boxes[i]), int(rows.label[i])
            lines.append(f"  {rows.score[i]:.4f}  {box}  {label} {labels.get(label, '')}".rstrip())
        return lines
    if not blob.numel():
        return [head]
    lines = [f"{head}, from {blob.min():.6g} to {blob.max():.6g}, mean {blob.mean():.6g}"]
    if _is_scores(blob, labels):
        scores, classes = (part[:TOP_CLASSES].tolist() for part in blob.flatten().sort(descending=True, stable=True))
        lines += [f"  {score:.4f}  {i} {labels.get(i, '')}".rstrip() for score, i in zip(scores, classes, strict=True)]
    return lines


def _blob_and_file(argument: str) -> tuple[str, Path]:
    name, _, file = argument.partition("=")
    if not name or Path(file).suffix.lower() not in (*_PICTURES, ".npy"):
        raise CaffeError(f"--save takes a blob and a .png, .jpg or .npy file, as in conv1=maps.png, not {argument!r}")
    return name, Path(file)


def _save(blob: Tensor, path: Path, rgb: bool) -> None:
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            return np.save(file, blob.numpy())
    done, encoded = cv2.imencode(path.suffix, _picture(blob, rgb)) if blob.numel() else (False, np.empty(0))
    if not done:
        raise CaffeError(f"{path.name}: a blob of shape {tuple(blob.shape)} gives no picture; save it as .npy")
    path.write_bytes(encoded.tobytes())


def _picture(blob: Tensor, rgb: bool) -> np.ndarray:
    """Stretch the values to 0..255. Three channels become a colour image, and any other number a grid of grey ones."""
    blob = blob.nan_to_num(0, 0, 0)
    pixels = ((blob - blob.min()) / (blob.max() - blob.min()).clamp(min=1e-30) * 255).round().byte().numpy()
    if blob.ndim == 4 and blob.shape[:2] == (1, 3):
        return np.ascontiguousarray(pixels[0, :: -1 if rgb else 1].transpose(1, 2, 0))
    maps = pixels.reshape(-1, *np.atleast_2d(pixels).shape[-2:])
    if len(maps) == 1:
        return maps[0]
    columns = math.ceil(math.sqrt(len(maps)))
    tiles = np.pad(maps, ((0, -len(maps) % columns), (0, 1), (0, 1)), constant_values=255)  # white lines between them
    grid = tiles.reshape(-1, columns, *tiles.shape[1:]).transpose(0, 2, 1, 3)
    return grid.reshape(-1, columns * tiles.shape[2])[:-1, :-1]
