"""Caffe's learning rate policies."""

import math

from converters.formats import Message
from converters.formats.solverstate import SolverState

POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid", "plateau")


def learning_rate(param: Message, state: SolverState, smoothed_loss: float) -> float:
    """The rate for `state.iter`. Called once an iteration, since two policies advance the state's counters."""
    i = state.iter
    match param.lr_policy:
        case "step":
            state.current_step = i // param.stepsize
            factor = param.gamma**state.current_step
        case "multistep":
            if state.current_step < len(param.stepvalue) and i >= param.stepvalue[state.current_step]:
                state.current_step += 1
            factor = param.gamma**state.current_step
        case "plateau":
            if smoothed_loss < state.minimum_loss:
                state.minimum_loss, state.iter_last_event = smoothed_loss, i
            windows = param.plateau_winsize
            if state.current_step < len(windows) and i >= state.iter_last_event + windows[state.current_step]:
                state.current_step, state.iter_last_event = state.current_step + 1, i
            factor = param.gamma**state.current_step
        case "exp":
            factor = param.gamma**i
        case "inv":
            factor = (1 + param.gamma * i) ** -param.power
        case "poly":
            factor = max(1 - i / param.max_iter, 0) ** param.power
        case "sigmoid":
            factor = (1 + math.tanh(param.gamma * (i - param.stepsize) / 2)) / 2
        case _:
            factor = 1
    if i < param.rampup_interval:
        return param.rampup_lr + (param.base_lr - param.rampup_lr) * i / param.rampup_interval
    return param.base_lr * factor
