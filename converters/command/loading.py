"""Opening the net that the command's arguments describe."""

import importlib.util
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from converters.command.request import Request
from converters.errors import CaffeError, first_line
from converters.formats.prototxt import read_net
from converters.formats.schema import Message, enum_name, pb
from converters.graph.build import is_included, net_state
from converters.layers.registry import Layer, Shape
from converters.net import Net


def load_net(request: Request) -> Net:
    for plugin in request.plugins:
        import_plugin(plugin)
    definition = read_net(request.prototxt)

    def included(phase: str) -> list[Message]:
        state = net_state(definition, phase, request.stages, request.level)
        return [proto for proto in definition.layer if is_included(Layer(proto, [], phase, request.prototxt), state)]

    def inputs(layers: Sequence[Message]) -> list[str]:
        return [top for proto in layers if not proto.bottom for top in proto.top]

    def build(definition: Message) -> Net:
        torch.manual_seed(0)  # the same command writes the same fillers' values
        used = {name: shape for name, shape in shapes.items() if name in inputs(definition.layer)}
        with warnings.catch_warnings(action="ignore"):  # the report says which layers got no weights
            state = (phase, request.stages, request.level)
            return Net(request.prototxt, request.weights, *state, input_shapes=used, definition=definition)

    phase = request.phase or enum_name(definition.state, "phase")
    if not request.phase and not inputs(included(phase)) and inputs(included("TRAIN")):
        phase = "TRAIN"
    shapes = _input_shapes(request.input_shapes, inputs(included(phase)))
    try:
        return build(definition)
    except CaffeError:  # the fault may lie in a layer that --output drops
        if not (needed := _needed_layers(included(phase), request.outputs)):
            raise
    return build(
        pb.NetParameter(
            name=definition.name, state=definition.state, force_backward=definition.force_backward, layer=needed
        )
    )


def _needed_layers(layers: Sequence[Message], outputs: Sequence[str]) -> list[Message]:
    """The layers that these blobs depend on, or none if one of the blobs does not exist."""
    needed, missing = [], set(outputs)
    for proto in reversed(layers):
        if missing.intersection(proto.top):
            needed.append(proto)
            missing = missing - set(proto.top) | set(proto.bottom)
    return [] if missing else needed[::-1]


def import_plugin(path: Path) -> None:
    """Run a user's file, which registers layers. It may import its neighbours."""
    name = f"plugin_{len(sys.modules)}"  # its own name could be that of a module in use
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise CaffeError(f"{path}: --plugin needs a Python file")
    sys.path.append(str(path.resolve().parent))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        raise CaffeError(
            f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {first_line(error)}"
        ) from None


def _input_shapes(arguments: Sequence[str], inputs: Sequence[str]) -> dict[str, Shape]:
    """Parse "data=1,3,224,224", or "1,3,224,224" for the first input that has no shape yet."""
    shapes: dict[str, Shape] = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        dims = re.split(r"\s*[,x\s]\s*", sizes.strip("()[], "))
        if not all(re.fullmatch("[1-9][0-9]{0,9}", dim) for dim in dims):
            raise CaffeError(f"--input-shape takes sizes such as 1,3,224,224 or data=1,3,224,224, not {argument!r}")
        name = name or next((name for name in inputs if name not in shapes), "")
        if name not in inputs:
            raise CaffeError(f"--input-shape {argument}: the net's inputs are {list(inputs)}")
        shapes[name] = tuple(map(int, dims))
    return shapes
