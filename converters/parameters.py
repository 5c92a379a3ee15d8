"""A net's blobs: allocating, sharing, filling, and loading them with an account of every layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from converters.errors import CaffeError
from converters.fillers import FILLER_TYPES, fill
from converters.formats.blobs import Blob
from converters.formats.schema import enum_name, pb
from converters.formats.weights import Weights
from converters.graph import Node


@dataclass
class WeightReport:
    loaded: list[str] = field(default_factory=list)
    left_at_filler: list[str] = field(default_factory=list)  # layers of the net that the file does not hold
    unused: list[str] = field(default_factory=list)  # layers of the file that the net does not have


def allocate(nodes: Sequence[Node], force_backward: bool) -> list[tuple[Node, int]]:
    """Give every blob memory, one tensor for each param name. Returns the blobs that still need values."""
    named: dict[str, Tensor] = {}
    empty = []
    for node in nodes:
        if node.module is None:
            continue
        for filler in node.translation.fillers:
            node.layer.require(filler.type in FILLER_TYPES, f"unknown filler type {filler.type!r}")
        for index, (key, blob) in enumerate(node.module.state_dict(keep_vars=True).items()):
            spec = node.param_spec(index)
            if spec.name in named:
                shared = named[spec.name]
                node.layer.require(
                    shared.shape == blob.shape,
                    f"cannot share {spec.name!r} ({enum_name(spec, 'share_mode')}): "
                    f"its shape is {tuple(shared.shape)}, and {tuple(blob.shape)} here",
                )
                blob = shared
            elif blob.is_meta or index < len(node.translation.fillers):
                memory = torch.empty(blob.shape)
                blob = nn.Parameter(memory) if isinstance(blob, nn.Parameter) else memory
                empty.append((node, index))
            if spec.name:
                named[spec.name] = blob
            if isinstance(blob, nn.Parameter) and spec.lr_mult == 0 and not force_backward:
                blob.requires_grad_(False)
            owner, _, attribute = key.rpartition(".")
            setattr(node.module.get_submodule(owner), attribute, blob)
    return empty


def fill_blob(node: Node, index: int) -> None:
    fillers = node.translation.fillers
    try:
        fill(node.blobs[index], fillers[index] if index < len(fillers) else pb.FillerParameter())
    except (ValueError, RuntimeError, TypeError) as error:
        raise node.layer.error(f"filler: {error}") from None


def load_weights(nodes: Sequence[Node], weights: Weights, origin: str) -> WeightReport:
    """Copy blobs by layer name. Everything is checked before anything changes."""
    copies = [pair for node in nodes if node.name in weights for pair in _pair_blobs(node, weights[node.name], origin)]
    for target, blob in copies:
        if target.device.type == "cpu" and target.dtype == torch.float32:
            target.detach().numpy()[...] = blob.values.reshape(target.shape)  # no second copy of a large blob
            torch.autograd.graph.increment_version(target)
        else:
            target.detach().copy_(torch.tensor(blob.values).reshape(target.shape))
    given = {id(target) for target, _ in copies}
    report = WeightReport(unused=sorted(set(weights) - {node.name for node in nodes}))
    for node in nodes:
        if blobs := node.blobs:
            (report.loaded if all(id(blob) in given for blob in blobs) else report.left_at_filler).append(node.name)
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
