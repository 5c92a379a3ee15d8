"""A net's blobs: allocating, sharing and filling them."""

import zlib
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from converters.formats import pb
from converters.graph import Node
from converters.layers.fillers import fill, require_known


def allocate(nodes: Sequence[Node], force_backward: bool) -> list[tuple[Node, int]]:
    """Give every blob memory, one tensor for each param name. Returns the node and index of those that need values."""
    empty, names = [], set[str]()
    for node in nodes:
        for filler in node.translation.fillers:
            require_known(node.layer, filler)  # also where a weight file makes it unneeded
        for index, blob in enumerate(node.blobs):
            name = node.param_spec(index).name
            if not (name and name in names) and (blob.is_meta or index < len(node.translation.fillers)):
                memory = torch.empty(blob.shape, dtype=blob.dtype)
                _set_blob(node, index, nn.Parameter(memory) if isinstance(blob, nn.Parameter) else memory)
                empty.append((node, index))
            names.add(name)
    tie_shared_blobs(nodes)
    for node in nodes:
        for spec, blob in zip(node.layer.proto.param, node.blobs, strict=False):
            if spec.lr_mult == 0 and not force_backward:
                blob.requires_grad_(False)
    return empty


def tie_shared_blobs(nodes: Sequence[Node]) -> None:
    """Make all the blobs with one param name the same tensor: that of the first layer with the name."""
    named: dict[str, Tensor] = {}
    for node in nodes:
        for index, (spec, blob) in enumerate(zip(node.layer.proto.param, node.blobs, strict=False)):
            if spec.name and (shared := named.setdefault(spec.name, blob)) is not blob:
                cause = f"cannot share {spec.name!r}: its shape is {tuple(shared.shape)}, and {tuple(blob.shape)} here"
                if spec.share_mode == spec.PERMISSIVE and shared.numel() == blob.numel():
                    cause += "; share_mode: PERMISSIVE is supported for equal shapes only"
                node.layer.require(shared.shape == blob.shape, cause)
                same_kind = isinstance(shared, nn.Parameter) == isinstance(blob, nn.Parameter)
                node.layer.require(same_kind, f"cannot share {spec.name!r} between a weight and a statistic")
                _set_blob(node, index, shared)


def move_blobs(old_nodes: Sequence[Node], new_nodes: Sequence[Node], fixed: Collection[str]) -> None:
    """Hand the blobs to the same layers, built for another input size. They stay the same objects, for optimisers.

    A blob whose shape changes is filled anew, which is an error for the layers named in `fixed`.
    """
    pairs = list(zip(old_nodes, new_nodes, strict=True))
    for old, new in pairs:
        before, after = ([tuple(blob.shape) for blob in node.blobs] for node in (old, new))
        cause = f"its loaded weights are {before}, and inputs of this size need {after}"
        new.layer.require(before == after or new.name not in fixed, cause)
    for old, new in pairs:
        if old.module is not None and new.module is not None:
            new.module.train(old.module.training)
        for index, (blob, wanted) in enumerate(zip(old.blobs, new.blobs, strict=True)):
            _set_blob(new, index, blob)
            if blob.shape != wanted.shape:
                blob.data, blob.grad = blob.new_empty(wanted.shape), None
                fill_blob(new, index)


def fill_blob(node: Node, index: int) -> None:
    fillers = node.translation.fillers
    fill(node.layer, node.blobs[index], fillers[index] if index < len(fillers) else pb.FillerParameter())


@torch.no_grad()
def fill_by_name(nodes: Sequence[Node], seed: int) -> None:
    """Fill the blobs anew, each from a random stream of its own that depends on the seed and its layer's name."""
    for node in reversed(nodes):  # a shared blob keeps the values of the first layer that has it
        for index, (blob, filler) in enumerate(zip(node.blobs, node.translation.fillers, strict=False)):
            values = torch.empty(blob.shape)  # so that neither the device nor the memory layout changes the draws
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(zlib.crc32(f"{seed} {index} {node.name}".encode()))
                fill(node.layer, values, filler)
            blob.copy_(values)


def _set_blob(node: Node, index: int, blob: Tensor) -> None:
    assert node.module is not None
    owner, _, attribute = list(node.module.state_dict())[index].rpartition(".")
    setattr(node.module.get_submodule(owner), attribute, blob)
