"""Layers that multiply by a weight matrix: InnerProduct and Embed."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from converters.layers.registry import Layer, Translation, register_layer, regular


class InnerProduct(nn.Module):
    """A linear map of all axes from `axis` on. The weight is (outputs, inputs), or the reverse with `transpose`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, axis: int = 1, transpose: bool = False) -> None:
        super().__init__()
        self.axis, self.transpose = axis, transpose
        self.weight = nn.Parameter(torch.zeros((inputs, outputs) if transpose else (outputs, inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x.flatten(self.axis), self.weight.T if self.transpose else self.weight, self.bias)


class Embed(nn.Module):
    def __init__(self, rows: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, indices: Tensor) -> Tensor:
        y = nn.functional.embedding(indices.long(), self.weight)
        return y if self.bias is None else y + self.bias


@register_layer("InnerProduct")
def inner_product(layer: Layer) -> Translation:
    param = layer.proto.inner_product_param
    layer.require(param.num_output, "num_output must be positive")
    axis = layer.axis(param.axis)
    inputs = math.prod(layer.shape[axis:])
    return Translation(
        partial(InnerProduct, inputs, param.num_output, bias=param.bias_term, axis=axis, transpose=param.transpose),
        [(*layer.shape[:axis], param.num_output)],
        [param.weight_filler, param.bias_filler],
        flops=2 * math.prod(layer.shape) * param.num_output,
        static_shape=True,
    )


@register_layer("Embed")
def embed(layer: Layer) -> Translation:
    param = layer.proto.embed_param
    layer.require(param.num_output and param.input_dim, "num_output and input_dim must be positive")
    return regular(
        partial(Embed, param.input_dim, param.num_output, bias=param.bias_term),
        [(*layer.shape, param.num_output)],
        [param.weight_filler, param.bias_filler],
    )
