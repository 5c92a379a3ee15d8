"""Each kernel against PyTorch's own operator in double precision."""

import pytest
import torch
from torch.nn import functional

from converters.fast import nms
from converters.fast.cpu import batch_norm, first_layer, kernel, machine, memory, schemes
from converters.fast.cpu.convolution import convolve
from converters.fast.cpu.geometry import Geometry, inference_scheme
from converters.fast.cpu.matching import match_boxes
from converters.fast.cpu.packing import pack
from converters.fast.cpu.pooling import max_pool
from converters.fast.cpu.weight_gradient import weight_gradient
from converters.layers import boxes as plain
from converters.layers.matching import match_priors
from converters.layers.normalization import BatchNorm

F4 = schemes.winograd(4, 3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def check_convolution(close):
    def check(scheme, shape, outputs, pad=1, dilation=1, stride=1):
        x, weight = torch.randn(shape), torch.randn(outputs, shape[1], scheme.taps, scheme.taps)
        bias, exact = torch.randn(outputs), weight.double().requires_grad_()
        expected = functional.conv2d(x.double(), exact, bias.double(), stride, pad, dilation)
        size = Geometry(scheme.taps, stride, pad, dilation, False).output_size(*shape[2:])
        close(convolve(x, pack(weight, scheme), bias, size, pad, dilation, relu=True)[0], expected.relu(), 2e-5)
        expected.backward(gradient := torch.randn_like(expected))
        close(weight_gradient(x, gradient.float(), scheme, pad, dilation), exact.grad, 2e-5)

    return check


@pytest.mark.parametrize(
    ("scheme", "shape", "outputs", "options"),
    [
        (F4, (1, 5, 1, 1), 7, {}),
        (F4, (2, 5, 9, 14), 7, {"pad": 0}),
        (F4, (1, 5, 10, 11), 7, {"pad": 3, "dilation": 3}),
        (F4, (1, 5, 4, 3), 7, {"pad": 4}),
        (F4, (3, 144, 23, 17), 144, {}),
        (schemes.winograd(2, 5), (2, 16, 9, 8), 32, {"pad": 2}),
        (schemes.direct(1, 2), (2, 32, 9, 8), 16, {"pad": 0, "stride": 2}),
    ],
)
def test_convolution(check_convolution, scheme, shape, outputs, options):
    check_convolution(scheme, shape, outputs, **options)


@pytest.mark.parametrize("dilation", [1, 2])
def test_large_tiles(close, dilation):
    x, weight, bias = torch.randn(2, 37, 23, 17), torch.randn(40, 37, 3, 3), torch.randn(40)
    expected = functional.conv2d(x.double(), weight.double(), bias.double(), 1, dilation, dilation)
    y, _ = convolve(x, pack(weight, schemes.winograd(5, 3)), bias, (23, 17), dilation, dilation)
    close(y, expected, 2e-5)


@pytest.mark.parametrize(
    ("side", "channels", "pool", "tile"),
    [(48, 256, False, 4), (40, 512, False, 5), (40, 512, True, 4), (48, 32, False, 4), (12, 512, False, 2)],
)
def test_the_tile_suits_the_map(side, channels, pool, tile):
    assert inference_scheme(Geometry(3, 1, 1, 1, False), 1, (side, side), (channels, channels), pool).tile == tile


@pytest.mark.parametrize("unit", [machine.VectorUnit(8, 16), machine.VectorUnit(4, 32)], ids=["AVX2", "NEON"])
def test_other_vector_units(check_convolution, monkeypatch, unit):
    monkeypatch.setattr(machine, "vector_unit", lambda: unit)
    check_convolution(F4, (2, 70, 13, 9), 77)


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_share_the_work(check_convolution, threads, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(kernel, "_openmp_parallel", lambda: None)
    threads(3)
    check_convolution(F4, (1, 144, 6, 6), 144)  # by outputs
    check_convolution(F4, (2, 5, 40, 40), 7)  # by tiles


def test_first_layer(close):
    x, weight, bias = torch.randn(2, 3, 5, 11), torch.randn(20, 3, 3, 3, requires_grad=True), torch.randn(20)
    expected, padded = functional.conv2d(x, weight, bias, padding=1), first_layer.padded(x, 1)
    close(first_layer.convolve(padded, first_layer.arrange(weight), bias, relu=False), expected, 1e-5)
    expected.backward(gradient := torch.randn_like(expected))
    close(first_layer.weight_gradient(padded, gradient), weight.grad, 1e-5)


@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1)])
@pytest.mark.parametrize("shape", [(2, 3, 7, 10), (1, 19, 2, 3)])
def test_max_pooling(size, stride, pad, shape):
    x = torch.randn(shape)
    assert torch.equal(max_pool(x, size, stride, pad)[0], functional.max_pool2d(x, size, stride, pad, ceil_mode=True))


@pytest.mark.parametrize("finish", [False, True])
def test_batch_norm_far_from_zero(close, finish):
    x, weight, bias = torch.randn(3, 20, 45, 41) + 300, torch.randn(20), torch.randn(20)
    exact = [value.double().requires_grad_() for value in (x, weight, bias)]
    reference, layer = BatchNorm(20, 1e-5, 0.9).double(), BatchNorm(20, 1e-5, 0.9)
    passes, x = batch_norm.passes(x.shape, 1e-5, 0.9, finish, finish), memory.channels_last(x)
    for _ in range(2):
        expected = reference(*exact)
        y, table = passes.forward(x, weight, bias, **dict(layer.named_buffers()))
    expected = functional.max_pool2d(expected.relu(), 2, ceil_mode=True) if finish else expected
    close(y, expected)
    for name, blob in reference.named_buffers():
        close(getattr(layer, name), blob)
    # Where rounding could decide the ReLU either way, no gradient arrives.
    expected.backward(gradient := torch.randn_like(expected) * (expected.abs() > 1e-3))
    for actual, value in zip(passes.backward(x, table, gradient.float(), overwrite=finish), exact, strict=True):
        close(actual, value.grad)


def grid_boxes(*shape):
    """On a coarse grid, so that many overlaps tie."""
    corner = torch.randint(12, (*shape, 2))
    return torch.cat([corner, corner + torch.randint(1, 6, (*shape, 2))], -1) / 17


@pytest.mark.parametrize(("count", "threshold", "eta"), [(0, 0.5, 1), (1, 0.5, 1), (700, 0.25, 1), (200, 0.9, 0.97)])
def test_nms_keeps_what_the_plain_one_keeps(count, threshold, eta):
    boxes = grid_boxes(count)
    assert nms(boxes, threshold, eta).tolist() == plain.nms(boxes, threshold, eta).tolist()


@pytest.mark.parametrize("threshold", [0.5, None])
@pytest.mark.parametrize("priors", [(5,), (150,), (3, 61)])
def test_matching_is_that_of_the_plain_layer(threshold, priors):
    boxes, anchors = grid_boxes(3, 40), grid_boxes(*priors)
    boxes[1, 7:], boxes[2] = 0, 0
    expected = match_priors(plain.pairwise_iou(boxes, anchors), threshold)
    assert all(map(torch.equal, match_boxes(boxes, anchors, threshold), expected))


def test_kernels_refuse_what_they_would_misread():
    filters = pack(torch.randn(7, 5, 3, 3), F4)
    with pytest.raises(ValueError, match="expected 5 channels"):
        convolve(torch.randn(1, 4, 6, 6), filters, None, (4, 4))
    with pytest.raises(ValueError, match="float16"):
        convolve(torch.randn(1, 5, 6, 6).half(), filters, None, (4, 4))
    with pytest.raises(ValueError, match=r"\(K, 4\)"):
        nms(torch.zeros(3, 2), 0.5)
