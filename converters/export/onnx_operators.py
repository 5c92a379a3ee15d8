"""The torch functions that the layers call, each in ONNX operators.

A rule gets the graph, the function's result on the sample input, and the function's arguments. It returns the name of
the result, a list of names, or None for arguments that it does not cover.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from converters.export.onnx_graph import OnnxGraph, element_type

END = torch.iinfo(torch.long).max
RULES: dict[str, Callable[..., Any]] = {}  # by the function's name, without underscores at its ends


def rule(names: str, function: Callable[..., Any]) -> None:
    RULES.update(dict.fromkeys(names.split(), function))


def _listed(*sizes: Any) -> list[Any]:
    """torch takes sizes one by one, or as one sequence."""
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes)


def _per_axis(x: Tensor, sizes: Any) -> list[int]:
    return _listed(sizes) * ((x.ndim - 2) // len(_listed(sizes)))


def _window(x: Tensor, stride: Any, padding: Any, **sizes: Any) -> dict[str, Any]:
    """The attributes of a convolution or pooling. They must be constants, even where they were taken from a shape."""
    sizes |= {"strides": stride, "pads": padding}
    return {name: list(map(int, _per_axis(x, size))) * (2 if name == "pads" else 1) for name, size in sizes.items()}


def _binary(operator: str, swapped: bool = False) -> Callable[..., str]:
    def apply(g: OnnxGraph, y: Tensor, a: Tensor, b: Any) -> str:
        dtype = torch.result_type(a, b) if y.dtype == torch.bool else y.dtype
        return g.add(operator, *(g.value(x, dtype) for x in ((b, a) if swapped else (a, b))))

    return apply


def _unary(operator: str) -> Callable[..., str]:
    return lambda g, y, x, inplace=False: g.add(operator, g.value(x, y.dtype))


def _reduction(operator: str) -> Callable[..., str]:
    return lambda g, y, x, dim=(), keepdim=False: g.add(operator, g.value(x, y.dtype), _listed(dim), keepdims=keepdim)


def _filled(g: OnnxGraph, y: Tensor, shape: Any, value: float) -> str:
    return g.add("Expand", g.value(value, y.dtype), shape)


def _convolution(g: OnnxGraph, y: Tensor, x: Tensor, weight: Tensor, bias: Any, *sizes: Any) -> str | None:
    transposed = len(sizes) == 5
    stride, padding, dilation, groups = (sizes[i] for i in (0, 1, 4, 3)) if transposed else sizes
    if isinstance(padding, str):
        return None
    window = _window(x, stride, padding, dilations=dilation, kernel_shape=tuple(weight.shape[2:]))
    window |= {"output_padding": _per_axis(x, sizes[2])} if transposed else {}
    operands = (x, weight) if bias is None else (x, weight, bias)
    return g.add("ConvTranspose" if transposed else "Conv", *operands, group=groups, **window)


def _max_pool(g: OnnxGraph, y: Any, x: Tensor, kernel: Any, stride: Any = None, padding: Any = 0, **more: Any) -> Any:
    window = _window(x, stride or kernel, padding, kernel_shape=kernel, dilations=more.get("dilation", 1))
    if isinstance(y, Tensor):
        return g.add("MaxPool", x, ceil_mode=more.get("ceil_mode", False), **window)
    values, positions = g.add("MaxPool", x, ceil_mode=more.get("ceil_mode", False), outputs=2, **window)
    # ONNX counts positions through the whole tensor, and torch within each channel.
    return [values, g.add("Mod", positions, g.add("ReduceProd", _shape(g, x, 2, END)))]


def _average_pool(g: OnnxGraph, y: Tensor, x: Tensor, kernel: Any, stride: Any = None, *more: Any) -> str | None:
    window = _window(x, stride or kernel, more[0] if more else 0, kernel_shape=kernel)
    return g.add("AveragePool", x, count_include_pad=1, **window) if more[1:] in ((), (False, True, None)) else None


def _batch_norm(g: OnnxGraph, y: Tensor, x: Tensor, mean: Tensor, variance: Tensor, **given: Any) -> str:
    weight = torch.ones(x.shape[1]) if given["weight"] is None else given["weight"]
    bias = torch.zeros(x.shape[1]) if given["bias"] is None else given["bias"]
    if given["training"]:
        axes = [0, *range(2, x.ndim)]
        mean = g.add("ReduceMean", x, axes, keepdims=0)
        centred = g.add("Sub", x, g.add("Unsqueeze", mean, axes))
        variance = g.add("ReduceMean", g.add("Mul", centred, centred), axes, keepdims=0)
    return g.add("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(given["eps"]))


def _linear(g: OnnxGraph, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    if x.ndim == 2:
        return g.add("Gemm", x, weight, *([] if bias is None else [bias]), transB=1)
    product = g.add("MatMul", x, g.add("Transpose", weight))
    return product if bias is None else g.add("Add", product, bias)


def _pad(g: OnnxGraph, y: Tensor, x: Tensor, pad: Any, mode: str, value: float | None) -> str | None:
    pairs = [0, 0] * x.ndim + [n for i in range(len(pad) - 2, -1, -2) for n in pad[i : i + 2]]
    pads = pairs[-2 * x.ndim :: 2] + pairs[-2 * x.ndim + 1 :: 2]
    return g.add("Pad", x, pads, g.value(value or 0, x.dtype)) if mode == "constant" else None


def _interpolate(g: OnnxGraph, y: Tensor, x: Tensor, size: Any, scale_factor: Any, mode: str, **more: Any) -> Any:
    if size is None and mode == "nearest" and not more["recompute_scale_factor"]:
        scales = [1.0, 1.0, *_per_axis(x, scale_factor)]
        return g.add("Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    if size is not None and mode == "bilinear" and more["align_corners"] and not more["antialias"]:
        sizes = g.add("Concat", _shape(g, x, 0, 2), _per_axis(x, size), axis=0)
        return g.add("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners")
    return None


def _shape(g: OnnxGraph, x: Tensor, start: int, end: int) -> str:
    return g.add("Slice", g.add("Shape", x), [start], [end])


def _flatten(g: OnnxGraph, y: Tensor, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> str:
    start, end = start_dim % max(x.ndim, 1), end_dim % max(x.ndim, 1) + 1
    if (start, end) == (1, x.ndim):
        return g.add("Flatten", x)
    tail = [_shape(g, x, end, END)] if end < x.ndim else []
    return g.add("Reshape", x, g.add("Concat", [0] * start + [-1], *tail, axis=0))


def _transposition(function: Callable[..., Tensor]) -> Callable[..., str]:
    """The order of the axes shows in what the function does to a tensor whose axis i has the length i."""
    return lambda g, y, x, *axes: g.add("Transpose", x, perm=function(torch.empty(tuple(range(x.ndim))), *axes).shape)


def _index(g: OnnxGraph, y: Tensor, x: Tensor, index: Any) -> str | None:
    """Covers numbers, slices, None and ..., or else one tensor of integers."""
    parts = list(index) if isinstance(index, tuple) else [index]
    selecting = [part for part in parts if not (isinstance(part, slice) or part is None or part is ...)]
    if not all(
        type(part) is int or (len(selecting) == 1 and getattr(part, "dtype", 0) == torch.long) for part in selecting
    ):
        return None
    name, axis = g.value(x), 0
    for part in parts:
        if part is ...:
            axis += x.ndim - sum(other is not None and other is not ... for other in parts)
        elif part is None:
            name, axis = g.add("Unsqueeze", name, [axis]), axis + 1
        elif not isinstance(part, slice):
            name, axis = g.add("Gather", name, part, axis=axis), axis + getattr(part, "ndim", 0)
        else:
            given = zip((part.start, part.stop, part.step), (0, END, 1), strict=True)
            start, stop, step = ([default if bound is None else bound] for bound, default in given)
            whole = part.start is part.stop is part.step is None
            name, axis = name if whole else g.add("Slice", name, start, stop, [axis], step), axis + 1
    return name


def _narrow(g: OnnxGraph, y: Tensor, x: Tensor, dim: int, start: Any, length: Any) -> str | None:
    return g.add("Slice", x, [start], g.add("Add", [start], [length]), [dim]) if start >= 0 else None


def _split(g: OnnxGraph, y: tuple[Tensor, ...], x: Tensor, sizes: Any, dim: int = 0) -> list[str]:
    sizes = sizes if isinstance(sizes, tuple | list) else [part.shape[dim] for part in y]
    return g.add("Split", x, sizes, axis=dim, outputs=len(y))


def _stack(g: OnnxGraph, y: Tensor, parts: list[Tensor], dim: int = 0) -> str:
    return g.add("Concat", *(g.add("Unsqueeze", g.value(x, y.dtype), [dim]) for x in parts), axis=dim)


def _max(g: OnnxGraph, y: Any, x: Tensor, dim: Any) -> list[str] | None:
    if not isinstance(dim, int):
        return None
    return [g.add("ReduceMax", x, [dim], keepdims=0), g.add("ArgMax", x, axis=dim, keepdims=0)]


def _sort(g: OnnxGraph, y: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> list[str]:
    length = g.add("Gather", g.add("Shape", x), [dim])
    return g.add("TopK", x, length, axis=dim, largest=descending, outputs=2)  # it keeps equal values in order


def _clip(g: OnnxGraph, y: Tensor, x: Tensor, min: Any = None, max: Any = None) -> str | None:
    scalar = not any(getattr(bound, "ndim", 0) for bound in (min, max))
    return g.add("Clip", *(g.value(operand, y.dtype) for operand in (x, min, max))) if scalar else None


def _listed_values(g: OnnxGraph, y: Tensor, values: Any, **_: Any) -> str | None:
    """A tensor made of numbers, or of a flat list with traced sizes in it."""
    if not isinstance(values, tuple | list):
        return g.value(values, y.dtype)
    if y.ndim > 1:
        return None
    return g.add("Cast", values, to=element_type(y.dtype)) if any(map(g.varies, values)) else g.value(y)


def _nan_to_num(g: OnnxGraph, y: Tensor, x: Tensor) -> str:
    limits = torch.finfo(y.dtype)
    numbers = _where(g, y, g.add("IsNaN", x), 0, x)
    return g.add("Clip", numbers, g.value(limits.min, y.dtype), g.value(limits.max, y.dtype))


def _logistic_loss(g: OnnxGraph, y: Tensor, x: Tensor, target: Tensor, reduction: str, **more: Any) -> str | None:
    plain = reduction == "none" and all(value is None for value in more.values())
    return g.add("Sub", g.add("Softplus", x), g.add("Mul", x, target)) if plain else None


def _where(g: OnnxGraph, y: Tensor, condition: Tensor, a: Any, b: Any) -> str:
    return g.add("Where", condition, g.value(a, y.dtype), g.value(b, y.dtype))


for _name in ("Abs", "Exp", "Floor", "Ceil", "Log", "Neg", "Relu", "Sigmoid", "Sign", "Softplus", "Sqrt", "Tanh"):
    rule(_name.lower(), _unary(_name))
for _name in ("Add", "Sub", "Mul", "Div", "Pow"):
    rule(_name.lower(), _binary(_name))
    rule(f"r{_name.lower()}", _binary(_name, swapped=True))
_BINARY = {"and": "And", "or": "Or", "eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less"}
_BINARY |= {"le": "LessOrEqual", "matmul": "MatMul", "maximum": "Max", "minimum": "Min"}
RULES |= {name: _binary(operator) for name, operator in _BINARY.items()}
rule("remainder", lambda g, y, a, b: None if y.is_floating_point() else g.add("Mod", a, b))
rule("invert", _unary("Not"))
rule("ne", lambda g, *operands: g.add("Not", RULES["eq"](g, *operands)))
rule(
    "floordiv",
    lambda g, y, a, b: None if y.is_floating_point() else g.add("Div", g.add("Sub", a, g.add("Mod", a, b)), b),
)
rule("square", lambda g, y, x: g.add("Mul", x, x))
rule("rsqrt", lambda g, y, x: g.add("Reciprocal", g.add("Sqrt", x)))
rule("clamp", _clip)
rule("round", _unary("Round"))
rule("nan_to_num", _nan_to_num)
rule("where", _where)
rule("masked_fill", lambda g, y, x, mask, value: _where(g, y, mask, value, x))
rule("to type_as float double long bool data detach clone contiguous", lambda g, y, x, *_, **__: g.value(x, y.dtype))

rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", _convolution)
rule("max_pool2d max_pool3d max_pool2d_with_indices", _max_pool)
rule("avg_pool2d avg_pool3d", _average_pool)
rule("batch_norm", _batch_norm)
rule("linear", _linear)
rule("pad", _pad)
rule("interpolate", _interpolate)
rule("embedding", lambda g, y, indices, weight, **more: None if more["max_norm"] else g.add("Gather", weight, indices))
rule("dropout", lambda g, y, x, **_: g.value(x))
rule("leaky_relu", lambda g, y, x, negative_slope, inplace: g.add("LeakyRelu", x, alpha=float(negative_slope)))
rule("elu", lambda g, y, x, alpha, inplace: g.add("Elu", x, alpha=float(alpha)))
rule("hardtanh", lambda g, y, x, min_val, max_val, inplace: _clip(g, y, x, min_val, max_val))
rule("softplus", lambda g, y, x, beta=1, threshold=20: g.add("Softplus", x) if beta == 1 else None)
rule("prelu", lambda g, y, x, w: None if g.varies(w) else g.add("PRelu", x, w.reshape(-1, *[1] * (x.ndim - 2))))
rule("binary_cross_entropy_with_logits", _logistic_loss)
rule("softmax", lambda g, y, x, dim, **_: g.add("Softmax", x, axis=dim))
rule("log_softmax", lambda g, y, x, dim, **_: g.add("LogSoftmax", x, axis=dim))

rule("sum", _reduction("ReduceSum"))
rule("mean", _reduction("ReduceMean"))
rule("prod", _reduction("ReduceProd"))
rule("amin", _reduction("ReduceMin"))
rule("cumsum", lambda g, y, x, dim: g.add("CumSum", g.value(x, y.dtype), dim))
rule("max", _max)
rule("argmax", lambda g, y, x, dim, keepdim=False: g.add("ArgMax", x, axis=dim, keepdims=keepdim))
rule("topk", lambda g, y, x, k, dim=-1: g.add("TopK", x, [k], axis=dim, outputs=2))
rule("sort", _sort)
rule("argsort", lambda *arguments, **options: _sort(*arguments, **options)[1])
rule("nonzero", lambda g, y, x: g.add("Transpose", g.add("NonZero", x)))

rule("reshape view", lambda g, y, x, *sizes: g.add("Reshape", x, _listed(*sizes)) if y.dtype == x.dtype else None)
rule("flatten", _flatten)
rule("unsqueeze", lambda g, y, x, dim: g.add("Unsqueeze", x, [dim]))
rule("squeeze", lambda g, y, x, dim: g.add("Squeeze", x, _listed(dim)) if y.ndim < x.ndim else g.value(x))
RULES |= {name: _transposition(getattr(Tensor, name)) for name in ("permute", "transpose", "movedim")}
rule("getitem", _index)
rule("narrow", _narrow)
rule("flip", lambda g, y, x, dim: g.add("Slice", x, [-1], [-END], [dim], [-1]) if isinstance(dim, int) else None)
rule("split", _split)
rule("chunk", lambda g, y, x, chunks, dim=0: _split(g, y, x, None, dim))
rule("unbind", lambda g, y, x, dim=0: [g.add("Gather", x, index, axis=dim) for index in range(len(y))])
rule("cat", lambda g, y, parts, dim=0: g.add("Concat", *(g.value(x, y.dtype) for x in parts), axis=dim))
rule("stack", _stack)
rule("repeat", lambda g, y, x, *counts: g.add("Tile", x, _listed(*counts)) if y.ndim == x.ndim else None)
rule("expand", lambda g, y, x, *sizes: g.add("Expand", x, g.add("Abs", _listed(*sizes))))  # ONNX keeps a size by 1
rule("expand_as", lambda g, y, x, other: g.add("Expand", x, g.add("Shape", other)))
rule("index_select", lambda g, y, x, dim, index: g.add("Gather", x, index, axis=dim))
rule("gather", lambda g, y, x, dim, index: g.add("GatherElements", x, index, axis=dim))
rule(
    "scatter",
    lambda g, y, x, dim, index, src: (
        g.add("ScatterElements", x, index, src, axis=dim) if torch.is_tensor(src) else None
    ),
)

rule("tensor as_tensor", _listed_values)
rule("new_tensor", lambda g, y, x, values: _listed_values(g, y, values))
rule("zeros", lambda g, y, *sizes, **_: _filled(g, y, _listed(*sizes), 0))
rule("ones", lambda g, y, *sizes, **_: _filled(g, y, _listed(*sizes), 1))
rule("new_zeros", lambda g, y, x, *sizes, **_: _filled(g, y, _listed(*sizes), 0))
rule("new_ones", lambda g, y, x, *sizes, **_: _filled(g, y, _listed(*sizes), 1))
rule("full", lambda g, y, size, fill_value, **_: _filled(g, y, size, fill_value))
rule("zeros_like", lambda g, y, x, **_: _filled(g, y, g.add("Shape", x), 0))
rule("ones_like", lambda g, y, x, **_: _filled(g, y, g.add("Shape", x), 1))
rule("full_like", lambda g, y, x, fill_value, **_: _filled(g, y, g.add("Shape", x), fill_value))
rule("arange", lambda g, y, end, **_: g.add("Cast", g.add("Range", 0, end, 1), to=element_type(y.dtype)))
rule("standard_operator", lambda g, y, name, like, *inputs, **attributes: g.add(name, *inputs, **attributes))
