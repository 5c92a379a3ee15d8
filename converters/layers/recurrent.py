"""LSTM and RNN.

The bottoms are x (T, N, ...), cont (T, N), in which 0 starts a new sequence, and optionally an input for all steps.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

from converters.layers.registry import Layer, Translation, register_layer

State = tuple[Tensor, ...]


class Recurrent(nn.Module):
    """As in Caffe, a call starts from the hidden state of the last one. With `exposed`, it is passed in and out."""

    gates: int
    states: int

    def __init__(self, inputs: int, outputs: int, static_inputs: int = 0, exposed: bool = False) -> None:
        super().__init__()
        self.outputs, self.exposed = outputs, exposed
        self.state: State = ()
        self.input_weight = nn.Parameter(torch.zeros(self.gates * outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(self.gates * outputs))
        self.static_weight = nn.Parameter(torch.zeros(self.gates * outputs, static_inputs)) if static_inputs else None
        self.hidden_weight = nn.Parameter(torch.zeros(self.gates * outputs, outputs))

    def step(self, preactivation: Tensor, cont: Tensor, state: State) -> tuple[Tensor, State]:
        raise NotImplementedError

    def forward(self, x: Tensor, cont: Tensor, *rest: Tensor) -> Tensor | tuple[Tensor, ...]:
        preactivations = nn.functional.linear(x.reshape(*x.shape[:2], -1), self.input_weight, self.bias)
        if self.static_weight is not None:
            preactivations = preactivations + nn.functional.linear(rest[0].reshape(x.shape[1], -1), self.static_weight)
        state = tuple(given[0] for given in rest[-self.states :]) if self.exposed else self.state
        if not state or len(state[0]) != x.shape[1]:
            state = (x.new_zeros(x.shape[1], self.outputs),) * self.states
        state, tops = tuple(part.detach() for part in state), []
        for preactivation, keep in zip(preactivations, cont.detach()[..., None], strict=True):
            recurrence = nn.functional.linear(keep * state[0], self.hidden_weight)
            top, state = self.step(preactivation + recurrence, keep, state)
            tops.append(top)
        self.state = tuple(part.detach() for part in state)  # no gradient passes from one call to the next
        return (torch.stack(tops), *(part[None] for part in self.state)) if self.exposed else torch.stack(tops)


class LSTM(Recurrent):
    gates, states = 4, 2

    def step(self, preactivation: Tensor, cont: Tensor, state: State) -> tuple[Tensor, State]:
        input_gate, forget_gate, output_gate, candidate = preactivation.split(self.outputs, 1)
        cell = cont * forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, (hidden, cell)


class RNN(Recurrent):
    gates, states = 1, 1

    def __init__(self, inputs: int, outputs: int, static_inputs: int = 0, exposed: bool = False) -> None:
        super().__init__(inputs, outputs, static_inputs, exposed)
        self.output_weight = nn.Parameter(torch.zeros(outputs, outputs))
        self.output_bias = nn.Parameter(torch.zeros(outputs))

    def step(self, preactivation: Tensor, cont: Tensor, state: State) -> tuple[Tensor, State]:
        hidden = preactivation.tanh()
        return nn.functional.linear(hidden, self.output_weight, self.output_bias).tanh(), (hidden,)


@register_layer("LSTM", "RNN", bottoms=(2, 5), tops=(1, 3))
def recurrent(layer: Layer) -> Translation:
    param, kind = layer.proto.recurrent_param, LSTM if layer.proto.type == "LSTM" else RNN
    steps, size, exposed = layer.shape[:2], param.num_output, kind.states * param.expose_hidden
    layer.require(size, "num_output must be positive")
    layer.require(len(steps) == 2 and layer.shapes[1] == steps, f"cont must be (T, N) of x, not {layer.shapes[1]}")
    statics = len(layer.shapes) - 2 - exposed
    layer.require(statics in (0, 1), f"takes {2 + exposed} or {3 + exposed} bottoms")
    layer.require(not statics or layer.shapes[2][:1] == steps[1:], f"the static input needs {steps[1]} rows")
    states = [(1, steps[1], size)] * exposed
    layer.require(list(layer.shapes[2 + statics :]) == states, f"the states must have the shapes {states}")
    inputs, static_inputs = math.prod(layer.shape[2:]), math.prod(layer.shapes[2][1:]) if statics else 0
    fillers = [param.weight_filler, param.bias_filler, *[param.weight_filler] * (statics + 1)]
    return Translation(
        partial(kind, inputs, size, static_inputs=static_inputs, exposed=param.expose_hidden),
        [(*steps, size), *states],
        fillers if kind is LSTM else [*fillers, param.weight_filler, param.bias_filler],
        flops=2 * math.prod(steps) * size * (kind.gates * (inputs + size) + size * (kind is RNN)),
    )
