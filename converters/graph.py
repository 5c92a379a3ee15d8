"""From a NetParameter to the list of translated layers: rules, wiring, shapes and limits."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from converters.errors import CaffeError, ShapeNeeded, first_line, nearest
from converters.formats.schema import Message, enum_name, pb
from converters.layers.registry import Layer, Shape, Translation, find_type
from converters.limits import MAX_BLOB_VALUES, MAX_LIVE_VALUES, MAX_WEIGHT_VALUES


@dataclass(eq=False)
class Node:
    """A translated layer. Its module is None where its tops are inputs of the net."""

    layer: Layer
    translation: Translation
    module: nn.Module | None
    bottoms: list[str]
    tops: list[str]
    shapes: list[Shape]  # of the tops
    loss_weights: list[float]

    @property
    def name(self) -> str:
        return self.layer.proto.name

    @property
    def type(self) -> str:
        return self.layer.proto.type

    @property
    def blobs(self) -> list[Tensor]:
        return [] if self.module is None else list(self.module.state_dict(keep_vars=True).values())

    def param_spec(self, index: int) -> Message:
        specs = self.layer.proto.param
        return specs[index] if index < len(specs) else pb.ParamSpec()


@dataclass
class _Version:
    """One value of a blob: an in-place layer ends it and begins the next."""

    shape: Shape
    producer: Node
    aliases: list["_Version"] = field(default_factory=list)  # shared by all that are one memory in Caffe
    read: bool = False
    overwritten_by: str | None = None


def is_included(layer: Layer, state: Message) -> bool:
    def matches(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == state.phase)
            and (not rule.HasField("min_level") or rule.min_level <= state.level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    proto = layer.proto
    layer.require(not (proto.include and proto.exclude), "has both include and exclude rules")
    return any(map(matches, proto.include)) if proto.include else not any(map(matches, proto.exclude))


def translate_net(
    net: Message, path: Path, state: Message, input_shapes: Mapping[str, Sequence[int]]
) -> tuple[list[Node], list[str]]:
    """The nodes in file order, with their blobs not yet allocated, and the names of the output blobs."""
    phase = enum_name(state, "phase")
    nodes: list[Node] = []
    versions: dict[str, _Version] = {}
    weights, weighted_names = 0, set[str]()
    for proto in net.layer:
        layer = Layer(proto, [], phase, path)
        if not is_included(layer, state):
            continue
        for name in proto.bottom:
            if name not in versions:
                raise layer.error(_missing_bottom(name, net, state, path, versions))
            _require_intact(layer, name, versions[name])
        shapes = [versions[name].shape for name in proto.bottom]
        own_phase = enum_name(proto, "phase") if proto.HasField("phase") else phase
        node = _translate(Layer(proto, shapes, own_phase, path), input_shapes)
        if blobs := node.blobs:
            layer.require(node.name not in weighted_names, "another layer with weights has this name; rename one")
            weighted_names.add(node.name)
            weights += sum(blob.numel() for blob in blobs)
        layer.require(
            weights <= MAX_WEIGHT_VALUES, f"the net's weights exceed the limit of {MAX_WEIGHT_VALUES:,} values"
        )
        _connect(node, versions, differentiated=phase == "TRAIN" or net.force_backward)
        nodes.append(node)
    if not nodes:
        raise CaffeError(f"{path}: holds no layer for phase {phase}")
    if unknown := set(input_shapes) - {top for node in nodes if node.module is None for top in node.tops}:
        raise CaffeError(f"{path}: a shape was given for {min(unknown)!r}, which is not an input of the net")
    weighted = {top for node in nodes for top, weight in zip(node.tops, node.loss_weights, strict=True) if weight}
    outputs = [name for name, version in versions.items() if not version.read or name in weighted]
    for name in outputs:
        _require_intact(versions[name].producer.layer, name, versions[name])
    require_room(nodes, outputs, items=next((shape[0] for node in nodes for shape in node.shapes if shape), 1))
    return nodes, outputs


def _missing_bottom(name: str, net: Message, state: Message, path: Path, known: Collection[str]) -> str:
    cause, phase = f"no earlier layer has the top {name!r}", enum_name(state, "phase")
    for proto in net.layer:
        if name in proto.top and not is_included(Layer(proto, [], phase, path), state):
            return f"{cause}; layer {proto.name!r} has, but phase {phase} with these stages and level leaves it out"
    return f"{cause}; the nearest is {nearest(name, known)!r}" if known else f"{cause}, and the net declares no input"


def _translate(layer: Layer, input_shapes: Mapping[str, Sequence[int]]) -> Node:
    proto, kind = layer.proto, find_type(layer)
    tops = list(proto.top) or [proto.name] * kind.loss
    layer.require(not proto.blobs, "blobs inside a prototxt are not supported; give them in a weight file")
    layer.require(len(proto.loss_weight) in (0, len(tops)), "needs one loss_weight for each top, or none")
    layer.require(len(proto.propagate_down) in (0, len(proto.bottom)), "needs one propagate_down for each bottom")
    module: nn.Module | None
    try:
        result = kind.translate(layer)
        result = Translation(result) if isinstance(result, partial) else result
        if isinstance(result, nn.Module):
            translation, module = Translation(None), result
        else:
            # Without memory for now: sizes are checked first, and Caffe's fillers replace torch's.
            with torch.device("meta" if result.shapes is not None else "cpu"):
                translation, module = result, result.build() if result.build else None
        if module is None:
            shapes = _input_shapes(layer, translation, input_shapes)
        elif translation.shapes is None:
            layer.require_room([sum(map(math.prod, layer.shapes))])
            with torch.no_grad():
                shapes = [tuple(top.shape) for top in as_tuple(module.eval()(*map(torch.zeros, layer.shapes)))]
        else:
            shapes = list(translation.shapes)
    except (ValueError, RuntimeError, ArithmeticError, OSError, LookupError, TypeError) as error:
        raise layer.error(first_line(error) if isinstance(error, ValueError) else repr(error)[:200]) from error
    layer.require(len(shapes) == len(tops), f"gives {len(shapes)} top(s), but names {len(tops)}")
    for shape in shapes:
        layer.require(min(shape, default=1) > 0 and len(shape) <= 32, f"a top would have the shape {shape}")
        layer.require(math.prod(shape) <= MAX_BLOB_VALUES, f"{shape} exceeds the limit of {MAX_BLOB_VALUES:,} values")
    loss_weights = list(proto.loss_weight) or [float(kind.loss and index == 0) for index in range(len(tops))]
    node = Node(layer, translation, module, list(proto.bottom), tops, shapes, loss_weights)
    layer.require(len(proto.param) <= len(node.blobs) or not node.blobs, "has more param blocks than blobs")
    return node


def _input_shapes(layer: Layer, translation: Translation, given: Mapping[str, Sequence[int]]) -> list[Shape]:
    declared = dict(zip(layer.proto.top, translation.shapes or (), strict=False))
    for top in layer.proto.top:
        if top not in given and not all(declared.get(top, (0,))):
            cause = f"the shape of {top!r} is not declared; give it as in --input-shape {top}=1,3,224,224"
            raise ShapeNeeded(str(layer.error(cause)), top, declared[top]) if top in declared else layer.error(cause)
    return [tuple(given[top]) if top in given else declared[top] for top in layer.proto.top]


def as_tuple(tops: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (tops,) if isinstance(tops, Tensor) else tuple(tops)


def last_uses(nodes: Sequence[Node], kept: Collection[str]) -> dict[str, Node]:
    kept = set(kept)
    return {name: node for node in nodes for name in (*node.tops, *node.bottoms) if name not in kept}


def require_room(nodes: Sequence[Node], outputs: Collection[str], items: int) -> None:
    """Refuse a net whose activations, shared out among so many items of a batch, pass the limit at any one time."""
    last_use, sizes, live = last_uses(nodes, outputs), dict[str, int](), 0
    for node in nodes:
        for name, shape in zip(node.tops, node.shapes, strict=True):
            live += math.prod(shape) - sizes.get(name, 0)
            sizes[name] = math.prod(shape)
        cause = f"the activations reach {live // items:,} values; the limit is {MAX_LIVE_VALUES:,}"
        node.layer.require(live // items <= MAX_LIVE_VALUES, cause)
        live -= sum(sizes.pop(name, 0) for name in node.bottoms if last_use.get(name) is node)


def _require_intact(layer: Layer, name: str, version: _Version) -> None:
    layer.require(
        version.overwritten_by is None,
        f"in Caffe, {name!r} shares its memory with a blob that layer {version.overwritten_by!r} changes in place; "
        "give that layer a top of its own",
    )


def _connect(node: Node, versions: dict[str, _Version], differentiated: bool) -> None:
    """Record the node's reads and writes, and refuse those whose result in Caffe is an accident of shared memory."""
    layer = node.layer
    old = [versions[name] for name in node.bottoms]
    idle = node.translation.shares_memory or (node.type == "Dropout" and layer.phase == "TEST")
    for index, (name, shape) in enumerate(zip(node.tops, node.shapes, strict=True)):
        in_place = node.bottoms[index : index + 1] == [name]
        fresh = name not in versions or (in_place and not old[index].read)
        layer.require(fresh, f"top {name!r} is produced by multiple sources")
        version = versions[name] = _Version(shape, node)
        if in_place or node.translation.shares_memory:
            version.aliases = old[index if in_place else 0].aliases
        if in_place and not idle:
            for alias in version.aliases:
                alias.overwritten_by = node.name
                source = alias.producer
                # Dropout and ReLU leave a ReLU's gate as it was wherever a gradient still arrives.
                harmless = source.type == "ReLU" and node.type in ("Dropout", "ReLU")
                layer.require(
                    not (differentiated and source.translation.backward_reads_top) or harmless,
                    f"runs in place on the values that Caffe's gradient of layer {source.name!r} reads; "
                    "give it a top of its own",
                )
        version.aliases.append(version)
    for version in old:
        version.read = True
