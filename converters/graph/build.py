"""Building a graph from a NetParameter: which layers the rules include, their wiring and shapes, and the limits."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import nn

from converters.errors import CaffeError, ShapeNeeded, first_line, nearest
from converters.formats.schema import Message, enum_name, pb
from converters.graph.aliasing import Version, connect, require_intact
from converters.graph.execution import as_tuple
from converters.graph.graph import Graph
from converters.graph.liveness import require_room
from converters.graph.node import Node
from converters.layers.registry import Layer, Shape, Translation, find_type
from converters.limits import MAX_BLOB_VALUES, MAX_WEIGHT_VALUES


def net_state(net: Message, phase: str, stages: Iterable[str], level: int | None) -> Message:
    """The state for a net's rules: its own stages and those given, and its own level unless one is given."""
    stages = [stages] if isinstance(stages, str) else stages
    level = net.state.level if level is None else level
    return pb.NetState(phase=phase, stage=[*net.state.stage, *stages], level=level)


def is_included(layer: Layer, state: Message) -> bool:
    """Whether the layer's `include` and `exclude` rules admit it in this state."""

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


def build_graph(net: Message, path: Path, state: Message, input_shapes: Mapping[str, Sequence[int]]) -> Graph:
    """Translate the layers that `state` includes, for these input shapes. The blobs get no memory yet."""
    phase = enum_name(state, "phase")
    nodes: list[Node] = []
    versions: dict[str, Version] = {}
    weights, weighted_names = 0, set[str]()
    for proto in net.layer:
        layer = Layer(proto, [], phase, path)
        if not is_included(layer, state):
            continue
        for name in proto.bottom:
            if name not in versions:
                raise layer.error(_missing_bottom(name, net, state, path, versions))
            require_intact(layer, name, versions[name])
        shapes = [versions[name].shape for name in proto.bottom]
        own_phase = enum_name(proto, "phase") if proto.HasField("phase") else phase
        node = _translate(Layer(proto, shapes, own_phase, path), input_shapes)
        if blobs := node.blobs:
            layer.require(node.name not in weighted_names, "another layer with weights has this name; rename one")
            weighted_names.add(node.name)
            weights += sum(blob.numel() for blob in blobs)
        layer.require_within(weights, MAX_WEIGHT_VALUES, "the net's weights")
        connect(node, versions, differentiated=phase == "TRAIN" or net.force_backward)
        nodes.append(node)
    if not nodes:
        raise CaffeError(f"{path}: holds no layer for phase {phase}")
    inputs = {top: node.shapes[i] for node in nodes if node.module is None for i, top in enumerate(node.tops)}
    if unknown := input_shapes.keys() - inputs.keys():
        raise CaffeError(f"{path}: a shape was given for {min(unknown)!r}, which is not an input of the net")
    weighted = {top for node in nodes for top, weight in zip(node.tops, node.loss_weights, strict=True) if weight}
    outputs = [name for name, version in versions.items() if not version.read or name in weighted]
    for name in outputs:
        require_intact(versions[name].producer.layer, name, versions[name])
    require_room(nodes, outputs, items=next((shape[0] for node in nodes for shape in node.shapes if shape), 1))
    return Graph(path, tuple(nodes), inputs, tuple(outputs))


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
            # The meta device allocates nothing: the limits are checked first, and Caffe's fillers replace torch's.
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
        layer.require_within(math.prod(shape), MAX_BLOB_VALUES, f"a top of {shape}")
    loss_weights = list(proto.loss_weight) or [float(kind.loss and index == 0) for index in range(len(tops))]
    if module is not None:
        module.train(layer.phase == "TRAIN")
    node = Node(layer, translation, module, tuple(proto.bottom), tuple(tops), tuple(shapes), tuple(loss_weights))
    layer.require(len(proto.param) <= len(node.blobs) or not node.blobs, "has more param blocks than blobs")
    return node


def _input_shapes(layer: Layer, translation: Translation, given: Mapping[str, Sequence[int]]) -> list[Shape]:
    """The shapes of an input layer's tops: as given, else as in its data source, else as declared."""
    declared = dict(zip(layer.proto.top, translation.shapes or (), strict=False))
    if layer.proto.type != "Input":
        from converters.data.feeds import probe_shapes  # most nets need neither OpenCV nor LMDB

        declared |= probe_shapes(layer, declared)
    for top in layer.proto.top:
        if top not in given and not all(declared.get(top, (0,))):
            cause = f"the shape of {top!r} is not declared; give it as in --input-shape {top}=1,3,224,224"
            raise ShapeNeeded(str(layer.error(cause)), top, declared[top]) if top in declared else layer.error(cause)
    return [tuple(given[top]) if top in given else declared[top] for top in layer.proto.top]
