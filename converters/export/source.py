"""A net as model.py and model.safetensors, checked against `Net`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from google.protobuf.json_format import MessageToDict
from safetensors.torch import save_file
from torch import Tensor, nn

from converters.errors import CaffeError, first_line
from converters.export.checking import inference_graph, largest_difference, run_sample, sample_inputs, with_batch
from converters.export.definitions import Definitions
from converters.export.literals import call, literal
from converters.graph import Graph, Node
from converters.layers.linear import InnerProduct
from converters.net import Net
from converters.net.names import Identifiers, attribute_names

SOURCE_FILE, WEIGHTS_FILE = "model.py", "model.safetensors"
_MODES = {"TRAIN": "train", "TEST": "eval"}

_TEMPLATE = '''\
"""A Caffe net in PyTorch. It needs torch and safetensors.

    outputs = load()({example})  # a dict of tensors by blob name

Caffe reads images as (N, C, H, W) floats from 0 to 255, in BGR order, and most nets subtract a mean. The model takes
its input after such steps. Call `.train()` on it to fine-tune; blobs with lr_mult 0 start frozen. To go back
to Caffe, save it with `safetensors.torch.save_model` and give that file to `prototxt2torch --caffemodel`.
"""

{imports}

{constants}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
{modules}

    def forward({parameters}) -> dict[str, Tensor]:
{steps}


def load(weights: str | Path = Path(__file__).with_name("{weights}")) -> Model:
    model = Model()
    load_model(model, weights)
    model.{mode}(){own_modes}
    return model
{loss}{definitions}'''

_LOSS = '''

def loss(outputs: dict[str, Tensor]) -> Tensor:
    """The objective that Caffe minimises."""
    return sum(outputs[name].sum() * weight for name, weight in LOSS_WEIGHTS.items())
'''


def export_source(net: Net, folder: Path, outputs: Sequence[str] | None = None) -> float:
    """Write the two files. Returns their largest difference from the net, as a share of a blob's magnitude."""
    graph = inference_graph(net, outputs)
    text, weights = _Writer(net, graph).write()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SOURCE_FILE).write_text(text, encoding="utf-8")
    save_file(weights, folder / WEIGHTS_FILE)
    (folder / WEIGHTS_FILE).chmod((folder / SOURCE_FILE).stat().st_mode)  # safetensors makes it private
    shapes = with_batch(graph.inputs, 1)
    try:
        expected = run_sample(inference_graph(net, outputs), shapes)
    except CaffeError:  # the net takes its declared batch size only
        shapes = dict(graph.inputs)
        expected = run_sample(graph, shapes)
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            actual = import_model(folder).load().eval()(*sample_inputs(shapes).values())
        return float(np.max([largest_difference(name, blob, actual[name]) for name, blob in expected.items()]))
    except Exception as error:  # it runs a user's classes
        raise CaffeError(f"{net.path}: the written source fails its check: {first_line(error)}") from error


def import_model(folder: Path) -> ModuleType:
    """Import the folder's model.py, without leaving a __pycache__ there."""
    module = ModuleType("model")
    module.__file__ = str(folder / SOURCE_FILE)
    exec(compile((folder / SOURCE_FILE).read_bytes(), module.__file__, "exec"), vars(module))
    return module


class _Writer:
    def __init__(self, net: Net, graph: Graph) -> None:
        self.net, self.graph, self.definitions = net, graph, Definitions()
        # Named within the whole net, so that `Net` finds the layers again whichever outputs were chosen.
        self.attributes = {id(node.layer): name for node, name in attribute_names(net.nodes).items()}
        variables = Identifiers(["self"], "blob")
        blobs = dict.fromkeys([*graph.inputs, *(top for node in graph.nodes for top in node.tops)])
        # Names that need no cleaning go first, so that they stay as they are.
        self.variables = {name: variables.new(name) for name in sorted(blobs, key=lambda name: not name.isidentifier())}
        self.modules: list[str] = []
        self.steps: list[str] = []
        self.own_modes: list[str] = []  # for layers that state another phase than the net's
        self.blobs: dict[Tensor, str] = {}  # the attribute that first holds each blob

    def write(self) -> tuple[str, dict[str, Tensor]]:
        graph, losses = self.graph, {k: v for k, v in self.net.loss_weights.items() if k in self.graph.outputs}
        for node in graph.nodes:
            if node.module is not None:
                self._add(node, node.module)
        results = ", ".join(f"{literal(name)}: {self.variables[name]}" for name in graph.outputs)
        constants = {
            "INPUT_SHAPES": dict(graph.inputs),
            "PREPROCESSING": self._preprocessing(),
            "LOSS_WEIGHTS": losses,
        }
        inputs, statements = [self.variables[name] for name in graph.inputs], self.definitions.statements
        definitions = ["# The layers that torch lacks or computes differently.", *statements] if statements else []
        text = _TEMPLATE.format(
            example=", ".join(inputs),
            imports="\n".join(self.definitions.import_lines()),
            constants="\n".join(f"{name} = {literal(value)}" for name, value in constants.items() if value),
            modules=_indented(self.modules),
            parameters=", ".join(["self", *self._parameters()]),
            steps=_indented([*self.steps, f"return {{{results}}}"]),
            loss=_LOSS if losses else "",
            weights=WEIGHTS_FILE,
            mode=_MODES[self.net.phase],
            own_modes="".join(f"\n    {line}" for line in self.own_modes),
            definitions="".join(f"\n\n{text}\n" for text in definitions),
        )
        return text, {path: blob.detach().float().contiguous() for blob, path in self.blobs.items()}

    def _parameters(self) -> list[str]:
        """The inputs of `forward`. The last ones are optional if no output depends on them."""
        used = {*self.graph.outputs, *(name for node in self.graph.nodes if node.tops for name in node.bottoms)}
        required = max((index + 1 for index, name in enumerate(self.graph.inputs) if name in used), default=0)
        types = ["Tensor"] * required + ["Tensor | None = None"] * len(self.graph.inputs)
        return [f"{self.variables[name]}: {kind}" for name, kind in zip(self.graph.inputs, types, strict=False)]

    def _preprocessing(self) -> Mapping[str, object]:
        """Each data layer's transform_param, which model.py states but does not apply."""
        protos = [node.layer.proto for node in self.graph.nodes if node.module is None]
        return {
            x.top[0]: MessageToDict(x.transform_param, preserving_proto_field_name=True)
            for x in protos
            if x.transform_param.ListFields()
        }

    def _add(self, node: Node, module: nn.Module) -> None:
        attribute, build = self.attributes[id(node.layer)], node.translation.build
        if build is None:
            raise node.layer.error(
                "to be written as source, its translation must return partial(Class, ...), no module"
            )
        bottoms = [self.variables[name] for name in node.bottoms]
        for index, propagates in enumerate(node.layer.proto.propagate_down):
            bottoms[index] += "" if propagates else ".detach()"
        if isinstance(module, InnerProduct) and not module.transpose:
            build = partial(nn.Linear, module.weight.shape[1], module.weight.shape[0], bias=module.bias is not None)
            bottoms[0] += f".flatten({module.axis})" if len(node.layer.shape) > module.axis + 1 else ""
        try:
            renamed = f"  # {literal(node.name)}" if attribute != node.name else ""
            self.modules.append(f"self.{attribute} = {call(build, self.definitions.name_of)}{renamed}")
        except ValueError as error:
            raise node.layer.error(f"cannot be written as source: {error}") from None
        for key, blob in module.state_dict(keep_vars=True).items():
            path = f"{attribute}.{key}"
            if self.blobs.setdefault(blob, path) != path:
                self.modules.append(f"{_access(path)} = {_access(self.blobs[blob])}")
            elif isinstance(blob, nn.Parameter) and not blob.requires_grad:
                self.modules.append(f"{_access(path)}.requires_grad_(False)")
        if node.layer.phase != self.net.phase:
            self.own_modes.append(f"model.{attribute}.{_MODES[node.layer.phase]}()")
        tops = ", ".join(self.variables[name] for name in node.tops)
        self.steps.append(f"{tops}{' = ' * bool(tops)}self.{attribute}({', '.join(bottoms)})")


def _access(path: str) -> str:
    return "self" + "".join(f"[{part}]" if part.isdecimal() else f".{part}" for part in path.split("."))


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(" " * 8 + line for line in lines)
