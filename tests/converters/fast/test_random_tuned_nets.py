"""Seeded random nets through `optimized()` and the tuned solver, against the plain net in double precision."""

import os
import random

import pytest
import torch

from converters import CaffeError, Net, Solver
from tests.converters.support import inputs, layer

SEEDS = range(int(os.environ.get("RANDOM_NETS", 24)))
FILLERS = "weight_filler { type: 'msra' } bias_filler { type: 'gaussian' std: 0.1 }"
UNITS = [(8, 16), (16, 32), (4, 32)]  # AVX2, AVX-512 and NEON


def random_layers(rng, shapes, top):
    """One layer, or a few that often come together, on the latest blobs."""
    n, choice = rng.randint, rng.choice
    x, other = choice(list(shapes)[-2:]), choice(list(shapes))
    channels, width = shapes[x][1], choice([1, 3, 8, 16, 16, 20, 32, 48, 70, 100, 144])
    taps = choice([1, 3, 3, 3, 5])
    same = f"kernel_size: {taps} pad: {taps // 2}"
    window = f"kernel_h: {n(1, 4)} kernel_w: {n(1, 4)} stride: {n(1, 3)} pad_h: {n(0, 2)} pad_w: {n(0, 2)}"

    def convolution(outputs, fields, kind="Convolution", name=top, body=""):
        param = f"num_output: {outputs} {fields} bias_term: {choice(['true', 'false'])} {FILLERS}"
        return layer(kind, x, name, f"convolution_param {{ {param} }} {body}")

    def then(kind, body=""):
        return layer(kind, top, top, body, name=f"{top}_{kind}")

    def mean_gate():
        mean = layer("Pooling", x, f"{top}m", "pooling_param { pool: AVE global_pooling: true }")
        gate = mean + layer("Sigmoid", f"{top}m", f"{top}s") + layer("Flatten", f"{top}s", f"{top}f")
        return gate + layer("Scale", [x, f"{top}f"], top, "scale_param { axis: 0 }")

    def frozen(kind):
        fields = f"{window} group: {channels} bias_term: false {FILLERS}"
        return layer(kind, x, top, f"convolution_param {{ num_output: {channels} {fields} }} param {{ lr_mult: 0 }}")

    norm = then("BatchNorm", choice(["", "", "batch_norm_param { use_global_stats: true }"]))
    norm += then("Scale", "scale_param { bias_term: true }")
    activation = choice([then("ReLU")] * 4 + ["", "", then("PReLU"), then("ReLU6"), then("Sigmoid")])
    ending = choice(["", norm]) + choice([activation] * 5 + [then("ReLU", "relu_param { negative_slope: 0.1 }")])
    halve = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"
    eltwise = f"eltwise_param {{ {choice(['', 'operation: PROD', 'operation: MAX', 'coeff: [1, -0.5]'])} }}"
    return choice(
        [
            *[convolution(width, same) + ending] * 3,
            convolution(width, same, name=f"{top}c")
            + layer("ReLU", f"{top}c", f"{top}r")
            + layer("Pooling", f"{top}r", top, halve),
            convolution(width, f"kernel_size: 3 pad: {n(0, 4)} dilation: {n(1, 3)}") + ending,
            convolution(width, f"{window} dilation: {n(1, 2)}") + ending,
            convolution(width, window, "Deconvolution") + ending,
            convolution(width, f"{same} group: {choice([2, 4])}") + ending,
            convolution(channels, f"{choice([same, window])} group: {channels}") + ending,
            frozen(choice(["Convolution", "Deconvolution"])),
            convolution(channels, same, name=f"{top}c") + layer("Eltwise", [f"{top}c", x], top) + activation,
            convolution(4, same, name=f"{top}a")
            + convolution(width, same, name=f"{top}b")
            + layer("Concat", [f"{top}b", x, f"{top}a"], top),
            layer("Concat", [x, other], top) + ending,
            layer("Eltwise", [x, other], top, eltwise) + activation,
            layer("Pooling", x, top, halve),
            layer("Pooling", x, top, f"pooling_param {{ pool: {choice(['MAX', 'AVE'])} {window} }}"),
            layer("Slice", x, [f"{top}a", top], f"slice_param {{ slice_point: {n(1, 16)} }}"),
            layer("Crop", [x, other], top, f"crop_param {{ offset: {n(0, 1)} }}"),
            layer("Normalize", x, top, "norm_param { across_spatial: false channel_shared: false eps: 0.01 }"),
            layer("InnerProduct", x, top, f"inner_product_param {{ num_output: {width} {FILLERS} }}") + activation,
            layer("LRN", x, top, "lrn_param { alpha: 1 }"),
            layer("ShuffleChannel", x, top, "shuffle_channel_param { group: 2 }"),
            layer("Exp", x, top, "exp_param { scale: 0.05 }"),
            layer(choice(["Upsample", "TanH"]), x, top),
            layer("Power", x, top, "power_param { scale: 2 shift: 1 }") + ending,
            mean_gate(),
        ]
    )


def random_net(seed, write):
    """Return the prototxt of a net whose outputs each have a loss, and an input for it."""
    rng = random.Random(seed)
    shapes = {"x": (rng.randint(1, 3), rng.choice([1, 3, 16]), rng.randint(9, 30), rng.randint(9, 30))}
    text, outputs = inputs(**shapes), []
    while len(shapes) < 9:
        top = f"b{len(shapes)}"
        added = random_layers(rng, shapes, top)
        try:
            net = Net(write(text + added))
        except CaffeError:
            continue
        shape = [node.shapes[-1] for node in net.nodes if node.tops[-1] == top][-1]
        if len(shape) == 2 or 3 <= min(shape[2:]) <= max(shape[2:]) <= 40:
            text, outputs = text + added, net.outputs
            shapes[top] = shape if len(shape) == 4 else shapes["x"]
    torch.manual_seed(seed)
    return text, outputs, torch.randn(shapes["x"])


@torch.no_grad()
def vary_statistics(net):
    for node in net.nodes:
        for blob in node.blobs if node.type in ("BatchNorm", "Scale", "Normalize", "PReLU") else ():
            blob.uniform_(0.5, 1.5)


@pytest.fixture(params=SEEDS)
def seed(request, vector_unit, threads, no_fallback):
    vector_unit(*UNITS[request.param % 3])
    threads(1 + request.param // 3 % 3)
    if request.param % 4:  # the others test that buffers share memory rightly
        request.getfixturevalue("guard_bands")
    return request.param


def test_inference(seed, write, close):
    text, _, x = random_net(seed, write)
    net = Net(write(text))
    vary_statistics(net)
    tuned = net.optimized()
    outputs = tuned(x)
    assert all(map(torch.equal, outputs.values(), tuned(x).values()))
    for name, expected in net.double()(x).items():
        close(outputs[name], expected)


def test_training(seed, write, close, tmp_path):
    text, outputs, x = random_net(seed, write)
    squares = "reduction_param { operation: SUMSQ } loss_weight: 1"
    for name in outputs:
        text += layer("Power", name, f"{name}_off", "power_param { shift: -0.3 }")
        text += layer("Reduction", f"{name}_off", f"{name}_loss", squares)
    (tmp_path / "solver.prototxt").write_text(f'net_param {{ {text} }} base_lr: 0 lr_policy: "fixed" random_seed: 1')
    solvers = exact, tuned = [Solver(tmp_path / "solver.prototxt", tuned=tuned) for tuned in (False, True)]
    vary_statistics(exact.net)
    tuned.net.load_state_dict(exact.net.state_dict())
    exact.net.double()
    losses = [solver.objective({"x": x}) for solver in solvers]
    close(*losses[::-1])
    for loss in losses:
        loss.backward()
    expected = [weight.grad for weight in exact.net.parameters()]
    largest = max(float(gradient.abs().max()) for gradient in expected if gradient is not None)
    for weight, gradient in zip(tuned.net.parameters(), expected, strict=True):
        if gradient is None:
            assert weight.grad is None or not weight.grad.any()
        else:  # a gradient that cancels out is left with the rounding of larger ones
            close(weight.grad, gradient, 1e-3 + 1e-5 * largest / max(float(gradient.abs().max()), 1e-30))
    for actual, statistic in zip(tuned.net.buffers(), exact.net.buffers(), strict=True):
        close(actual, statistic)
