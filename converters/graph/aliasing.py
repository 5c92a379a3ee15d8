"""Tracks which blobs share memory in Caffe, to refuse in-place layers whose result would depend on that."""

from dataclasses import dataclass, field

from torch import nn

from converters.graph.node import Node
from converters.layers.registry import Layer, Shape


@dataclass
class Version:
    """One value of a blob: an in-place layer ends it and begins the next."""

    shape: Shape
    producer: Node
    aliases: list["Version"] = field(default_factory=list)  # one list for all versions that share memory in Caffe
    read: bool = False
    overwritten_by: str | None = None


def require_intact(layer: Layer, name: str, version: Version) -> None:
    """Refuse to read a blob that an in-place layer has overwritten through an alias."""
    layer.require(
        version.overwritten_by is None,
        f"in Caffe, {name!r} shares its memory with a blob that layer {version.overwritten_by!r} changes in place; "
        "give that layer a top of its own",
    )


def connect(node: Node, versions: dict[str, Version], differentiated: bool) -> None:
    """Record the node's reads and writes, and refuse those whose result in Caffe is an accident of shared memory."""
    layer = node.layer
    old = [versions[name] for name in node.bottoms]
    writes_nothing = node.translation.shares_memory or (isinstance(node.module, nn.Dropout) and layer.phase == "TEST")
    for index, (name, shape) in enumerate(zip(node.tops, node.shapes, strict=True)):
        in_place = node.bottoms[index : index + 1] == (name,)
        fresh = name not in versions or (in_place and not old[index].read)
        layer.require(fresh, f"top {name!r} is produced by multiple sources")
        version = versions[name] = Version(shape, node)
        if in_place or node.translation.shares_memory:
            version.aliases = old[index if in_place else 0].aliases
        if in_place and not writes_nothing:
            for alias in version.aliases:
                alias.overwritten_by = node.name
                source = alias.producer
                # A ReLU's gradient needs only its top's sign, which these two keep wherever a gradient passes.
                harmless = source.type == "ReLU" and node.type in ("Dropout", "ReLU")
                layer.require(
                    not (differentiated and source.translation.backward_reads_top) or harmless,
                    f"runs in place on the values that Caffe's gradient of layer {source.name!r} reads; "
                    "give it a top of its own",
                )
        version.aliases.append(version)
    for version in old:
        version.read = True
