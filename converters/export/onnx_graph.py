"""An ONNX graph under construction, whose operands may be given as torch tensors and Python numbers."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

OPSET = 18


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


class OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.names = WeakIdKeyDictionary()  # the value that each tensor stands for
        self.sizes: set[str] = set()  # the values that follow from shapes and constants alone
        self._numbers, self._known = count(), dict[object, Any]()

    def new_name(self, stem: str) -> str:
        return f"{stem}:{next(self._numbers)}"

    def varies(self, x: object) -> bool:
        """Whether this is a tensor that depends on the graph's inputs."""
        return isinstance(x, Tensor) and x in self.names and self.names[x] not in self.constants

    def add(self, operator: str, /, *operands: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """Add a node, unless an equal one exists. Returns its output's name, or a list of `outputs` names."""
        inputs = [self.value(operand) for operand in operands]
        key = (operator, outputs, repr(attributes), *inputs)
        if key not in self._known:
            names = self._known[key] = [self.new_name(operator) for _ in range(outputs or 1)]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            if operator in ("Shape", "Size") or self.sizes.issuperset(filter(None, inputs)):
                self.sizes.update(names)
        return self._known[key] if outputs else self._known[key][0]

    def value(self, x: Any, dtype: torch.dtype | None = None) -> str:
        """Name an operand: a name already, None for one that is left out, a tensor, a number or a list of sizes."""
        if x is None or isinstance(x, str):
            return x or ""
        if isinstance(x, Tensor):
            if x not in self.names:
                self.names[x] = self._constant(x)
            return self.names[x] if dtype in (None, x.dtype) else self.add("Cast", x, to=element_type(dtype or x.dtype))
        if isinstance(x, Sequence) and any(map(self.varies, x)):
            return self.add("Concat", *(self.add("Reshape", n, [1]) if self.varies(n) else [n] for n in x), axis=0)
        key = (repr(x), dtype)
        if key not in self._known:
            self._known[key] = self._constant(torch.tensor(x, dtype=torch.long if x in ([], ()) else dtype))
        return self._known[key]

    def _constant(self, x: Tensor) -> str:
        name = self.new_name("constant")
        self.constants[name] = x.detach().numpy()
        self.sizes.add(name)
        return name

    def model(self, inputs: Iterable[onnx.ValueInfoProto], outputs: Iterable[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "net", list(inputs), list(outputs))
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        used = prune(model)
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in self.constants.items() if n in used)
        return model


def prune(model: onnx.ModelProto) -> set[str]:
    """Remove the nodes, weights and inputs that no output needs, and return the names of the values that are left."""
    used = {entry.name for entry in model.graph.output}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if used.isdisjoint(node.output):
            del model.graph.node[index]
        else:
            branches = (attribute.g for attribute in node.attribute)  # of If and Loop, which read outer values
            used.update(filter(None, node.input), *(inner.input for branch in branches for inner in branch.node))
    lists: list[Any] = [model.graph.initializer, model.graph.input]
    for entries in lists:
        for index in reversed([i for i, entry in enumerate(entries) if entry.name not in used]):
            del entries[index]
    return used
