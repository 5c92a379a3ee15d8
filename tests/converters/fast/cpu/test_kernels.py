"""Each kernel against PyTorch's own operator in double precision, between guard bands."""

import pytest
import torch
from torch.nn import functional

from converters.fast import nms
from converters.fast.cpu import memory, runner
from converters.fast.cpu.kernels import (
    batch_norm,
    copies,
    direct,
    elementwise,
    sparse_gradient,
    winograd,
    winograd_gradient,
)
from converters.fast.cpu.kernels.direct import Window
from converters.fast.cpu.kernels.epilogue import Epilogue
from converters.fast.cpu.kernels.packing import pack
from converters.fast.cpu.kernels.schemes import winograd as scheme_of
from converters.fast.cpu.lowering.convolution import choose_scheme
from converters.fast.cpu.multibox_loss import NativeMultiBoxLoss
from converters.fast.cpu.schedule import Schedule
from converters.layers import boxes as plain
from converters.layers.multibox_loss import MultiBoxLoss
from converters.layers.normalization import BatchNorm

F4 = scheme_of(4, 3)


@pytest.fixture(autouse=True)
def seeded(guard_bands):
    torch.manual_seed(0)


def run(build, *tensors):
    """Call `build` with a schedule and the tensors as images, and return its images as tensors."""
    schedule = Schedule()
    images = build(schedule, *(copies.copy(schedule, memory.constant(x), memory.image(x.shape)) for x in tensors))
    results = [torch.empty(image.shape) for image in images]
    for image, result in zip(images, results, strict=True):
        copies.copy(schedule, image, memory.constant(result))
    schedule.run_once()
    return results


def as_filters(parts, like):
    return parts.sum(0).permute(1, 2, 0).reshape(like.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


@pytest.fixture
def check_convolution(close):
    def check(scheme, shape, outputs, pad=1, dilation=1, stride=1, taps=3, tolerance=2e-5):
        taps = scheme.taps if scheme else taps
        x, weight, bias = torch.randn(shape), torch.randn(outputs, shape[1], taps, taps), torch.randn(1, outputs, 1, 1)
        exact = weight.double().requires_grad_()
        expected = functional.conv2d(x.double(), exact, bias.flatten().double(), stride, pad, dilation)
        expected.backward(gradient := torch.randn_like(expected))
        window = Window(*((number, number) for number in (taps, stride, pad, dilation)))

        def build(schedule, x, weight, bias, dy):
            y, filters, epilogue = memory.image(dy.shape), pack(schedule, weight, scheme), Epilogue(bias, floor=0)
            if scheme is None:
                direct.convolve(schedule, x, filters, y, window, epilogue)
                return y, direct.weight_gradient(schedule, x, dy, window)
            winograd.convolve(schedule, x, filters, y, window.pad, dilation, epilogue)
            return y, winograd_gradient.weight_gradient(schedule, x, dy, scheme, window.pad, dilation)

        y, parts = run(build, x, weight, bias, gradient.float())
        close(y, expected.relu(), tolerance)
        close(as_filters(parts, weight), exact.grad, tolerance)

    return check


@pytest.mark.parametrize(
    ("scheme", "shape", "outputs", "options"),
    [
        (F4, (1, 5, 1, 1), 7, {}),
        (F4, (2, 5, 9, 14), 7, {"pad": 0}),
        (F4, (1, 5, 10, 11), 7, {"pad": 3, "dilation": 3}),
        (F4, (1, 5, 4, 3), 7, {"pad": 4}),
        (F4, (3, 144, 23, 17), 144, {}),
        (scheme_of(5, 3), (2, 37, 23, 17), 40, {"pad": 2, "dilation": 2}),
        (scheme_of(2, 5), (2, 16, 9, 8), 32, {"pad": 2}),
        (scheme_of(3, 5), (2, 16, 9, 8), 32, {"pad": 2}),
        (None, (2, 32, 9, 8), 16, {"pad": 0, "stride": 2, "taps": 1}),
        (None, (2, 3, 31, 29), 20, {"pad": 3, "stride": 2, "taps": 7}),
        (None, (2, 3, 5, 45), 20, {}),
        (None, (2, 12, 3, 47), 7, {"pad": 0, "taps": 1}),
        (None, (1, 260, 5, 4), 256, {"pad": 2, "dilation": 2}),
    ],
)
def test_convolution(check_convolution, scheme, shape, outputs, options):
    check_convolution(scheme, shape, outputs, **options)


@pytest.mark.parametrize(
    ("side", "inputs", "outputs", "pool", "tile"),
    [(48, 32, 32, False, 4), (40, 512, 512, False, 5), (40, 512, 512, True, 4), (3, 512, 512, False, None)],
)
def test_the_tile_suits_the_map(vector_unit, side, inputs, outputs, pool, tile):
    vector_unit(16, 32)
    scheme = choose_scheme(Window((3, 3)), inputs, (1, outputs, side, side), training=False, pool=pool)
    assert (scheme and scheme.tile) == tile


@pytest.mark.parametrize("unit", [(16, 32), (8, 16), (4, 32)], ids=["AVX-512", "AVX2", "NEON"])
def test_every_vector_unit(check_convolution, vector_unit, unit):
    vector_unit(*unit)
    check_convolution(F4, (2, 70, 13, 9), 77)
    check_convolution(None, (2, 70, 13, 9), 77)


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("scheme", [F4, None])
def test_threads_share_the_work(check_convolution, threads, monkeypatch, openmp, scheme):
    if not openmp:
        monkeypatch.setattr(runner, "_openmp_parallel", lambda: None)
    threads(3)
    check_convolution(scheme, (1, 144, 6, 6), 144)  # by outputs
    check_convolution(scheme, (2, 5, 40, 40), 7)  # by pixels


@pytest.mark.parametrize("channels", [1, 3, 5, 16, 37])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_copies_touch_only_their_target(channels, layout):
    x = torch.randn(2, channels, 3, 35).contiguous(memory_format=layout)
    around = torch.zeros(3, channels + 1, 3, 36).contiguous(memory_format=layout)
    schedule = Schedule()
    inside = copies.copy(schedule, memory.constant(x), memory.image(x.shape, dense=channels < 4))
    copies.copy(schedule, inside, memory.constant(around[:2, :channels, :, :35]))
    schedule.run_once()
    assert torch.equal(around, functional.pad(x, (0, 1, 0, 0, 0, 1, 0, 1)))


def test_sparse_gradient(close, threads):
    threads(2)
    x, weight = torch.randn(3, 32, 7, 6, requires_grad=True), torch.randn(19, 32, 3, 3, requires_grad=True)
    y = functional.conv2d(x, weight, padding=1)
    y.backward(gradient := torch.randn_like(y) * (torch.rand_like(y) < 0.05))
    dx, parts = run(lambda *given: sparse_gradient.backward(*given, (1, 1)), x.detach(), gradient, weight.detach())
    close(dx, x.grad, 1e-5)
    close(as_filters(parts, weight), weight.grad, 1e-5)


def test_the_exponential_is_accurate_over_the_whole_range():
    x = torch.cat([torch.linspace(-86, 88.7, 9998), torch.tensor([200, torch.nan])]).reshape(1, 100, 10, 10)

    def build(schedule, x, one, zero):
        return [elementwise.apply(schedule, elementwise.exponential, x, one, zero)]

    (y,) = run(build, x, torch.ones_like(x), torch.zeros_like(x))
    torch.testing.assert_close(y, x.exp(), rtol=3e-7, atol=0, equal_nan=True)


@pytest.mark.parametrize("finish", [False, True])
def test_batch_norm_far_from_zero(close, finish):
    x, weight, bias = torch.randn(3, 20, 45, 41) + 300, torch.randn(20), torch.randn(20)
    exact = [value.double().requires_grad_() for value in (x, weight, bias)]
    reference, layer = BatchNorm(20, 1e-5, 0.9).double(), BatchNorm(20, 1e-5, 0.9)

    def build(schedule, x, dy):
        blobs = batch_norm.Blobs(weight, bias, *layer.buffers())
        passes = batch_norm.BatchNormPasses(schedule, x, blobs, 1e-5, 0.9, finish, finish)
        return passes.y, *passes.backward(dy)

    for _ in range(2):
        expected = reference(*exact)
        expected = functional.max_pool2d(expected.relu(), 2, ceil_mode=True) if finish else expected
        # Where rounding could decide the ReLU either way, no gradient arrives.
        gradient = torch.randn_like(expected) * (expected.abs() > 1e-3)
        y, *gradients = run(build, x, gradient.float())
    close(y, expected)
    for name, blob in reference.named_buffers():
        close(getattr(layer, name), blob)
    expected.backward(gradient)
    for actual, value in zip(gradients, exact, strict=True):
        close(actual.reshape(value.shape), value.grad)


def grid_boxes(*shape):
    """On a coarse grid, so that many overlaps tie."""
    corner = torch.randint(12, (*shape, 2))
    return torch.cat([corner, corner + torch.randint(1, 6, (*shape, 2))], -1) / 17


@pytest.mark.parametrize(("count", "threshold", "eta"), [(0, 0.5, 1), (1, 0.5, 1), (700, 0.25, 1), (200, 0.9, 0.97)])
def test_nms_keeps_what_the_plain_one_keeps(count, threshold, eta):
    boxes = grid_boxes(count)
    assert nms(boxes, threshold, eta).tolist() == plain.nms(boxes, threshold, eta).tolist()


def multibox_case(priors, classes, arm, ratio=3):
    """Settings and bottoms for three images, with 40, 7 and no boxes."""
    settings = (classes, 0, "CENTER_SIZE", 0.5, ratio, 0.5, 0.1, False, False, True, False, 2.0, 1.0, "VALID")
    labels = torch.zeros(47, 8)
    labels[40:, 0], labels[:, 1], labels[:, 3:7], labels[::9, 7] = 1, torch.randint(1, 5, (47,)), grid_boxes(47), 1
    blob = torch.stack([grid_boxes(priors), torch.tensor([0.1, 0.1, 0.2, 0.2]).expand(priors, 4)]).reshape(1, 2, -1)
    loc, conf = torch.randn(3, priors * 4, requires_grad=True), (4 * torch.randn(3, priors * classes)).requires_grad_()
    refinement = [torch.rand(3, priors * 2), torch.randn(3, priors * 4)]
    return settings, [loc, conf, blob, labels[torch.randperm(47)][None, None], *refinement[:arm]]


@pytest.mark.parametrize(("classes", "arm", "ratio"), [(2, 0, 3), (5, 0, 0.5), (5, 1, 0), (5, 2, 3)])
@pytest.mark.parametrize("priors", [5, 160, 901])
def test_multibox_loss_is_that_of_the_plain_layer(close, priors, classes, arm, ratio):
    settings, bottoms = multibox_case(priors, classes, arm, ratio)
    actual, expected = (kind(*settings)(*bottoms) for kind in (NativeMultiBoxLoss, MultiBoxLoss))
    assert actual.grad_fn.name() == "_LossBackward"
    close(actual, expected, 1e-6)
    for pair in zip(*(torch.autograd.grad(3 * loss, bottoms[:2]) for loss in (actual, expected)), strict=True):
        close(*pair, 1e-5)


def test_of_equally_hard_negatives_just_enough_are_mined(close):
    settings, bottoms = multibox_case(901, 5, 0)
    bottoms[1] = torch.zeros_like(bottoms[1])
    close(NativeMultiBoxLoss(*settings)(*bottoms), MultiBoxLoss(*settings)(*bottoms), 1e-6)


def test_a_label_beyond_the_classes_is_an_error():
    settings, bottoms = multibox_case(160, 3, 0)
    with pytest.raises(RuntimeError, match="out of bounds"):
        NativeMultiBoxLoss(*settings)(*bottoms)


def test_kernels_refuse_what_they_would_misread():
    with pytest.raises(ValueError, match="float16"):
        memory.constant(torch.randn(1, 5, 6, 6).half())
    with pytest.raises(ValueError, match=r"\(K, 4\)"):
        nms(torch.zeros(3, 2), 0.5)
