"""Loading a weight file into a net's nodes, with an account of every layer, and saving them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points

import torch
from torch import Tensor

from converters.errors import CaffeError
from converters.files import PathLike
from converters.formats import Blob
from converters.formats.weights import SavedLayer, Weights, write_weights
from converters.graph import Node
from converters.net.names import by_layer_name


@dataclass
class WeightReport:
    loaded: list[str] = field(default_factory=list)
    left_at_filler: list[str] = field(default_factory=list)  # layers of the net that the file does not hold
    unused: list[str] = field(default_factory=list)  # layers of the file that the net does not have
    subsampled: list[str] = field(default_factory=list)  # loaded layers that an adapter cut down from larger ones


def match_weights(nodes: Sequence[Node], weights: Weights, origin: str) -> tuple[list[tuple[Tensor, Blob]], list[str]]:
    """Pair the net's blobs with the file's. Also returns the layers that an adapter had to cut down to fit."""
    weights = by_layer_name(nodes, weights, origin)
    try:
        return _pair_layers(nodes, weights, origin), []
    except CaffeError:
        shapes = {node.name: [tuple(blob.shape) for blob in node.blobs] for node in nodes if node.blobs}
        adapted = weights
        for adapter in entry_points(group="converters.weights"):
            adapted = adapter.load()(adapted, shapes)
    return _pair_layers(nodes, adapted, origin), [name for name in shapes if adapted.get(name) is not weights.get(name)]


def _pair_layers(nodes: Sequence[Node], weights: Weights, origin: str) -> list[tuple[Tensor, Blob]]:
    weighted = {node.name: node for node in nodes if node.blobs}
    # A name may recur, as where a ReLU is named after its convolution; the weights are then the convolution's.
    receivers = [node for node in nodes if node.name in weights and weighted.get(node.name, node) is node]
    return [pair for node in receivers for pair in _pair_blobs(node, weights[node.name], origin)]


def load_weights(nodes: Sequence[Node], weights: Weights, origin: str) -> WeightReport:
    """Copy blobs by layer name. Everything is checked before anything changes."""
    copies, subsampled = match_weights(nodes, weights, origin)
    given = {id(target) for target, _ in copies}
    report = WeightReport(
        unused=sorted(by_layer_name(nodes, weights, origin).keys() - {node.name for node in nodes}),
        subsampled=subsampled,
    )
    for node in nodes:
        if blobs := node.blobs:
            (report.loaded if all(id(blob) in given for blob in blobs) else report.left_at_filler).append(node.name)
    if report.left_at_filler and not copies:
        raise CaffeError(
            f"{origin}: holds weights for none of the net's layers, such as {report.left_at_filler[0]!r}; "
            + (f"it has {report.unused[0]!r}. " if report.unused else "it has none at all. ")
            + "Is it another net's?"
        )
    for target, blob in copies:
        if target.device.type == "cpu" and target.dtype == torch.float32:
            target.detach().numpy()[...] = blob.values.reshape(target.shape)  # no second copy of a large blob
            torch.autograd.graph.increment_version(target)
        else:
            target.detach().copy_(torch.tensor(blob.values).reshape(target.shape))
    return report


def _pair_blobs(node: Node, stored: Sequence[Blob | None], origin: str) -> list[tuple[Tensor, Blob]]:
    where, targets = f"{origin}: layer {node.name!r}", node.blobs
    stored, pairs = node.translation.adapt_blobs(stored), []
    for index, target in enumerate(targets):
        blob, shape = stored[index] if index < len(stored) else None, tuple(target.shape)
        if blob is None and node.param_spec(index).name:
            continue  # HDF5 stores a shared blob under its owner only
        if blob is None:
            raise CaffeError(f"{where}: the file has no blob {index}, and the net needs {len(targets)}")
        # Forks differ on whether a single number has an axis.
        if not (blob.fits(shape) or blob.values.size == target.numel() == 1):
            raise CaffeError(f"{where}: blob {index} has shape {blob.values.shape}, the net needs {shape}")
        pairs.append((target, blob))
    if len(stored) > len(targets):
        raise CaffeError(f"{where}: the file has {len(stored)} blobs, and the net needs {len(targets)}")
    return pairs


def save_weights(nodes: Sequence[Node], net_name: str, path: PathLike) -> None:
    layers, owners, weighted = [], dict[int, tuple[Node, int]](), {node.name for node in nodes if node.blobs}
    for node in nodes:
        blobs = node.blobs
        if not blobs and node.name in weighted:
            continue  # Caffe would take it for the layer of that name with weights, and miss them
        borrowed = [i for i, blob in enumerate(blobs) if owners.setdefault(id(blob), (node, i)) != (node, i)]
        values = [blob.detach().float().cpu().numpy() for blob in blobs]
        layers.append(SavedLayer(node.name, node.type, values, borrowed))
    write_weights(path, net_name, layers)
