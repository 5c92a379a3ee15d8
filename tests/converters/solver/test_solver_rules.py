"""Solver types and rate policies that no recording covers, worked by hand on one weight."""

import math

import numpy as np
import pytest

from converters import CaffeError, Solver
from tests.converters.support import inputs, layer


@pytest.fixture
def make_solver(write):
    """The objective is x times a weight that starts at 1, so the gradient is x."""

    def make(settings, net=None):
        write(inputs(x=(1, 1)), net or layer("Scale", body="loss_weight: 1"))
        return Solver(write(f"net: 'net.prototxt' {settings}", name="solver.prototxt"))

    return make


FIRST_DELTA = 3 * math.sqrt(0.5 / (4.5 + 0.5))


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ("type: 'AdaGrad' delta: 1", [3 / (3 + 1), 4 / (5 + 1)]),
        ("solver_type: ADAGRAD delta: 1", [3 / (3 + 1), 4 / (5 + 1)]),
        ("type: 'RMSProp' rms_decay: 0.75 delta: 1", [3 / (1.5 + 1), 4 / (math.sqrt(0.75 * 2.25 + 4) + 1)]),
        (
            "type: 'AdaDelta' momentum: 0.5 delta: 0.5",
            [FIRST_DELTA, 4 * math.sqrt((FIRST_DELTA**2 / 2 + 0.5) / (2.25 + 8 + 0.5))],
        ),
    ],
)
def test_solver_types(settings, updates, make_solver):
    solver = make_solver(f"{settings} base_lr: 0.1 lr_policy: 'fixed'")
    for gradient in (3, 4):
        solver.step(x=np.full((1, 1), gradient))
    assert solver.net.params["y"][0].item() == pytest.approx(1 - 0.1 * sum(updates))


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ("'exp' gamma: 0.5", [1, 0.5, 0.25]),
        ("'inv' gamma: 1 power: 2", [1, 1 / 4, 1 / 9]),
        ("'sigmoid' gamma: -1 stepsize: 1", [1 / (1 + 1 / math.e), 0.5, 1 / (1 + math.e)]),
        ("'multistep' gamma: 0.5 stepvalue: [1, 1]", [1, 0.5, 0.25]),
        ("'plateau' gamma: 0.5 plateau_winsize: [2, 1]", [1, 1, 0.5, 0.25, 0.25]),
        ("'fixed' rampup_interval: 2 rampup_lr: 1", [0.5, 0.75, 1]),
    ],
)
def test_rate_policies(settings, factors, make_solver):
    solver, rates = make_solver(f"base_lr: 2 lr_policy: {settings}"), []
    for _ in factors:
        solver.step(x=np.zeros((1, 1)))
        rates.append(solver.rate / 2)
    assert rates == pytest.approx(factors)


def test_a_shared_weight_takes_the_multiplier_that_either_layer_states(make_solver):
    def chain(first, second):
        return layer("Scale", body=f"param {{ name: 'w' {first} }}") + layer(
            "Scale", "y", "z", f"loss_weight: 1 param {{ name: 'w' {second} }}"
        )

    solver = make_solver("base_lr: 0.1 lr_policy: 'fixed'", chain("", "lr_mult: 3"))
    solver.step(x=np.ones((1, 1)))
    assert solver.net.params["z"][0].item() == pytest.approx(1 - 0.1 * 3 * 2)
    with pytest.raises(CaffeError, match="two values of lr_mult"):
        make_solver("base_lr: 0.1 lr_policy: 'fixed'", chain("lr_mult: 2", "lr_mult: 3"))
