"""A net's blobs: allocating, sharing, filling, and loading them with an account of every layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points

import torch
from torch import Tensor, nn

from converters.errors import CaffeError
from converters.formats.blobs import Blob
from converters.formats.schema import pb
from converters.formats.weights import Weights
from converters.graph.node import Node
from converters.layers.fillers import FILLER_TYPES, fill_for, unknown_filler


@dataclass
class WeightReport:
    loaded: list[str] = field(default_factory=list)
    left_at_filler: list[str] = field(default_factory=list)  # layers of the net that the file does not hold
    unused: list[str] = field(default_factory=list)  # layers of the file that the net does not have
    subsampled: list[str] = field(default_factory=list)  # loaded layers that an adapter cut down from larger ones


def _set_blob(module: nn.Module, key: str, blob: Tensor) -> None:
    owner, _, attribute = key.rpartition(".")
    setattr(module.get_submodule(owner), attribute, blob)


def allocate(nodes: Sequence[Node], force_backward: bool) -> list[tuple[Node, int]]:
    """Give every blob memory, one tensor for each param name. Returns the blobs that still need values."""
    named: dict[str, Tensor] = {}
    empty = []
    for node in nodes:
        if node.module is None:
            continue
        for filler in node.translation.fillers:
            node.layer.require(filler.type in FILLER_TYPES, unknown_filler(filler))
        for index, (key, blob) in enumerate(node.module.state_dict(keep_vars=True).items()):
            spec = node.param_spec(index)
            if spec.name in named:
                _require_shareable(node, index, named[spec.name])
                blob = named[spec.name]
            elif blob.is_meta or index < len(node.translation.fillers):
                memory = torch.empty(blob.shape, dtype=blob.dtype)
                blob = nn.Parameter(memory) if isinstance(blob, nn.Parameter) else memory
                empty.append((node, index))
            if spec.name:
                named[spec.name] = blob
            if isinstance(blob, nn.Parameter) and spec.lr_mult == 0 and not force_backward:
                blob.requires_grad_(False)
            _set_blob(node.module, key, blob)
    return empty


def share_by_name(nodes: Sequence[Node]) -> None:
    """Make the blobs of each param name one tensor again."""
    named: dict[str, Tensor] = {}
    for node in nodes:
        if node.module is not None:
            for spec, (key, blob) in zip(
                node.layer.proto.param, node.module.state_dict(keep_vars=True).items(), strict=False
            ):
                if spec.name:
                    _set_blob(node.module, key, named.setdefault(spec.name, blob))


def _require_shareable(node: Node, index: int, shared: Tensor) -> None:
    blob, spec = node.blobs[index], node.param_spec(index)
    cause = f"cannot share {spec.name!r}: its shape is {tuple(shared.shape)}, and {tuple(blob.shape)} here"
    if spec.share_mode == spec.PERMISSIVE and shared.numel() == blob.numel():
        cause += "; share_mode: PERMISSIVE is supported for equal shapes only"
    node.layer.require(shared.shape == blob.shape, cause)
    same_kind = isinstance(shared, nn.Parameter) == isinstance(blob, nn.Parameter)
    node.layer.require(same_kind, f"cannot share {spec.name!r} between a weight and a statistic")


def adopt(node: Node, earlier: Node) -> None:
    """Take over the blobs of the same layer at another input size. They stay the same objects, for optimisers."""
    if node.module is None or earlier.module is None:
        return
    node.module.train(earlier.module.training)
    wanted = node.module.state_dict()
    for index, (key, blob) in enumerate(zip(wanted, earlier.blobs, strict=True)):
        _set_blob(node.module, key, blob)
        if blob.shape != wanted[key].shape:
            blob.data, blob.grad = blob.new_empty(wanted[key].shape), None
            fill_blob(node, index)


def fill_blob(node: Node, index: int) -> None:
    fillers = node.translation.fillers
    fill_for(node.layer, node.blobs[index], fillers[index] if index < len(fillers) else pb.FillerParameter())


def check_weights(nodes: Sequence[Node], weights: Weights, origin: str) -> tuple[list[tuple[Tensor, Blob]], list[str]]:
    """Each of the net's blobs that the file holds with its value, and the layers that were subsampled for that."""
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
    copies, subsampled = check_weights(nodes, weights, origin)
    given = {id(target) for target, _ in copies}
    report = WeightReport(unused=sorted(set(weights) - {node.name for node in nodes}), subsampled=subsampled)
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
    pairs = []
    for index, target in enumerate(targets):
        blob = stored[index] if index < len(stored) else None
        if blob is None and node.param_spec(index).name:
            continue  # HDF5 stores a shared blob under its owner only
        if blob is None:
            raise CaffeError(f"{where}: the file has no blob {index}, and the net needs {len(targets)}")
        # Forks differ on whether a single number has an axis.
        if not (blob.fits(tuple(target.shape)) or blob.values.size == target.numel() == 1):
            raise CaffeError(
                f"{where}: blob {index} has shape {blob.values.shape}, the net needs {tuple(target.shape)}"
            )
        pairs.append((target, blob))
    if len(stored) > len(targets):
        raise CaffeError(f"{where}: the file has {len(stored)} blobs, and the net needs {len(targets)}")
    return pairs
