"""Turns a function of tensors into an ONNX model, by running it once and recording the torch functions that it calls.

torch's own exporter needs several times as long as the rest of a conversion, so it gets only the single calls that
onnx_operators.py has no rule for.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from converters.export.onnx_graph import OPSET, OnnxGraph, element_type
from converters.export.onnx_operators import RULES

_VALUE_READERS = ("bool", "int", "float", "index", "item", "tolist", "numpy", "equal")
_signature = cache(inspect.signature)


def trace(
    function: Callable[..., Mapping[str, Tensor]],
    samples: Mapping[str, Tensor],
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> onnx.ModelProto:
    """Record `function`, which takes the samples by position and returns its outputs by name.

    `free_axes` names the axes of each input whose size may change, as in {"image": {0: "batch"}}. Sizes are then traced
    as tensors; one that the function turns into an int, or branches on, keeps its value on the samples. Avoid
    samples whose free axes have the length 1, which torch's exporter may take for a constant.
    """
    graph, free_axes = OnnxGraph(), free_axes or {}
    inputs = [sample.detach().clone() for sample in samples.values()]
    graph.names.update(zip(inputs, samples, strict=True))
    entries = [
        _entry(name, x, [free_axes.get(name, {}).get(axis, size) for axis, size in enumerate(x.shape)])
        for name, x in samples.items()
    ]
    with (
        torch.no_grad(),
        _Recorder(graph, {samples[name].shape[axis] for name, axes in free_axes.items() for axis in axes}),
    ):
        results = function(*inputs)
    graph.nodes += [onnx.helper.make_node("Identity", [graph.value(y)], [name]) for name, y in results.items()]
    return graph.model(entries, [_entry(name, y, [None] * y.ndim) for name, y in results.items()])


def _entry(name: str, like: Tensor, shape: list[Any]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(like.dtype), shape)


def _tensors(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, tuple | list | slice):
        for part in (nested.start, nested.stop) if isinstance(nested, slice) else nested:
            yield from _tensors(part)


def _substituted(nested: Any, substitutes: Mapping[Tensor, Any]) -> Any:
    if isinstance(nested, tuple | list):
        return (list if isinstance(nested, list) else tuple)(_substituted(part, substitutes) for part in nested)
    return substitutes.get(nested, nested) if isinstance(nested, Tensor) else nested


class _Shape(tuple):
    """Like torch.Size, but it can hold traced sizes."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _Shape(part) if isinstance(index, slice) else part

    def numel(self) -> Any:
        return math.prod(self)


class _Recorder(TorchFunctionMode):
    def __init__(self, graph: OnnxGraph, free_lengths: set[int]) -> None:
        super().__init__()
        self.graph, self.free_lengths = graph, free_lengths  # of the samples' free axes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, kwargs = self.graph, kwargs or {}
        operands = [x for x in _tensors([args, *kwargs.values()]) if graph.varies(x)]
        if not operands:
            return func(*args, **kwargs)
        full_name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name = full_name.strip("_")
        name = name[1:] if full_name.startswith("__i") and name[1:] in RULES else name  # as in a += b
        if (name == "setitem" or full_name == f"{name}_") and not graph.varies(args[0]):
            graph.names[args[0]] = graph.add("Identity", args[0].clone())  # a constant is about to be overwritten
            operands.append(args[0])
        result = func(*args, **kwargs)
        if name in ("shape", "size", "numel"):
            return self._sizes(name, result, *args, **kwargs) if self.free_lengths else result
        outputs = [args[0]] if name == "setitem" else list(_tensors(result))
        if not outputs:
            if name in _VALUE_READERS and not graph.sizes.issuperset(graph.names[x] for x in operands):
                raise ValueError("Python code reads the values of a tensor, which an ONNX graph cannot follow")
            return result
        try:
            call = _signature(RULES[name]).bind(graph, result, *args, **kwargs)
        except (KeyError, TypeError):
            call = None
        names = call and RULES[name](*call.args, **call.kwargs)
        names = names or _export_call(graph, func, args, kwargs, operands, self.free_lengths)
        graph.names.update(zip(outputs, [names] if isinstance(names, str) else names, strict=True))
        return result

    def _sizes(self, name: str, result: Any, x: Tensor, dim: int | None = None) -> Any:
        if isinstance(result, tuple):
            return _Shape(self._sizes(name, size, x, axis) for axis, size in enumerate(result))
        size, add = torch.tensor(result), self.graph.add
        self.graph.names[size] = add("Size", x) if name == "numel" else add("Gather", add("Shape", x), dim)
        return size


def _export_call(
    graph: OnnxGraph, func: Any, args: Any, kwargs: Any, operands: list[Tensor], free_lengths: set[int]
) -> list[str]:
    """Have torch's exporter translate one call, and copy its nodes into the graph."""
    sizes = {x: x.item() for x in operands if graph.names[x] in graph.sizes and not x.ndim}
    operands = [x for x in dict.fromkeys(operands) if x not in sizes]

    class Call(nn.Module):
        def forward(self, inputs: list[Tensor]) -> list[Tensor]:
            substitutes = sizes | {x: given.clone() for x, given in zip(operands, inputs, strict=True)}
            own = _substituted(args, substitutes)
            result = func(*own, **{key: _substituted(value, substitutes) for key, value in kwargs.items()})
            return [own[0]] if result is None else list(_tensors(result))

    def export(is_free: Callable[[int], bool]) -> Any:
        free = [{axis: torch.export.Dim.AUTO for axis, n in enumerate(x.shape) if is_free(n)} for x in operands]
        return torch.onnx.export(Call().eval(), (operands,), dynamic_shapes=(free,), opset_version=OPSET, verbose=False)

    try:
        program = export(lambda length: bool(free_lengths))
    except Exception:  # some functions need most sizes fixed; torch's exporter has no one type for its errors
        program = export(lambda length: length in free_lengths)
    part = onnx.compose.add_prefix_graph(program.model_proto.graph, graph.new_name(func.__name__))
    for entry, x in zip(part.input, operands, strict=True):
        graph.nodes.append(onnx.helper.make_node("Identity", [graph.value(x)], [entry.name]))
    graph.nodes += part.node
    graph.constants |= {weight.name: onnx.numpy_helper.to_array(weight) for weight in part.initializer}
    return [entry.name for entry in part.output]
