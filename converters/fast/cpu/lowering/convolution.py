"""Lowering convolutions, deconvolutions and inner products: which kernel takes each, forward and backward."""

import math
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor, nn

from converters.fast.cpu import machine, memory
from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.kernels import (
    channelwise,
    copies,
    direct,
    sparse_gradient,
    winograd,
    winograd_gradient,
)
from converters.fast.cpu.kernels.direct import Window
from converters.fast.cpu.kernels.epilogue import NO_EPILOGUE, Epilogue
from converters.fast.cpu.kernels.inner_product import inner_product as single_inner_product
from converters.fast.cpu.kernels.packing import Filters
from converters.fast.cpu.kernels.products import panel_vectors
from converters.fast.cpu.kernels.schemes import Scheme
from converters.fast.cpu.kernels.schemes import winograd as winograd_scheme
from converters.fast.cpu.kernels.tiles import tiles_along
from converters.fast.cpu.language import ceil_divide
from converters.fast.cpu.lowering.activations import derive_epilogue
from converters.fast.cpu.memory import Axes, Image
from converters.fast.passes.fusion import Convolution
from converters.layers.linear import InnerProduct

# Winograd's output tiles for each size of filter. Larger ones round too coarsely for inference's bound of 1e-4.
_INFERENCE_TILES = {3: (2, 4, 5), 5: (2, 3)}
_TRAINING_TILES = {3: (2, 4, 6), 5: (2,)}
_MOST_PHASES = 64  # launches for one deconvolution, which has stride ** 2


def _window(module: nn.Conv2d | nn.ConvTranspose2d) -> Window:
    return Window(module.kernel_size, module.stride, module.padding, module.dilation)  # type: ignore[arg-type]


def _is_depthwise(module: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    return 1 < module.groups == module.in_channels == module.out_channels


def _can_transpose(module: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    """Tell whether the kernels take a deconvolution of this geometry, which a convolution's backward pass is too."""
    if _is_depthwise(module):
        return max(module.dilation) == 1
    plain_phases = max(module.stride) == 1 or max(module.dilation) == 1
    return module.groups == 1 and plain_phases and math.prod(module.stride) <= _MOST_PHASES


def suits(fused: Convolution) -> bool:
    module = fused.members[0]
    too_wide = _is_depthwise(module) and module.kernel_size[1] > channelwise.MAX_TAPS
    return not too_wide and (not module.transposed or _can_transpose(module))


def has_backward(fused: Convolution) -> bool:
    module = fused.members[0]
    learns_by_channel = _is_depthwise(module) and any(blob.requires_grad for blob in module.parameters())
    return _can_transpose(module) and not learns_by_channel


def takes_residual(fused: Convolution) -> bool:
    return not _is_depthwise(fused.members[0])


def choose_scheme(window: Window, inputs: int, shape: Axes, training: bool, pool: bool = False) -> Scheme | None:
    """Return the fastest Winograd scheme for a top of this shape, or None if the direct sum is faster."""
    (taps, columns), dilation, lanes = window.kernel, window.dilation[0], machine.lanes()
    if taps != columns or window.stride != (1, 1) or window.dilation[1] != dilation:
        return None
    batch, outputs, *size = shape
    input_vectors, output_vectors = ceil_divide(inputs, lanes), ceil_divide(outputs, lanes)
    packing = 8 if inputs * outputs < 20_000 else 30  # in tiles; large filters are written out to main memory

    def cost(scheme: Scheme | None) -> float:
        """The unit is one multiply-add of vectors. The constants are measured."""
        tiles = batch * math.prod(tiles_along(scheme, length, dilation) if scheme else length for length in size)
        # Training packs the filters for every pass. Inference fetches them from memory while it multiplies.
        rows = tiles + packing if training else math.hypot(tiles, 2 * lanes)
        products = (scheme.points if scheme else taps**2) * inputs * output_vectors * rows
        if scheme is None:
            return products + tiles * output_vectors * (8 if pool else 4)
        transforms = scheme.points * (2 * input_vectors + 1.5 * output_vectors) * scheme.side
        return 1.1 * products + tiles * (transforms + 150)

    tiles = (_TRAINING_TILES if training else _INFERENCE_TILES).get(taps, ())
    return min([None, *(winograd_scheme(tile, taps) for tile in tiles if not (pool and tile % 2))], key=cost)


def _convolve(
    builder: Builder, x: Image, weight: Image, y: Image, window: Window, epilogue: Epilogue, swapped: bool = False
) -> None:
    """Convolve x into y with weights of (outputs, inputs, H, W), or if `swapped` of (inputs, outputs, H, W)."""
    scheme = choose_scheme(window, x.channels, y.shape, builder.training)
    if scheme:
        filters = builder.filters(weight, scheme, swapped)
        winograd.convolve(builder, x, filters, y, window.pad, window.dilation[0], epilogue)
        return
    # Panels of one vector are slow, so such a number of vectors is cut into pairs and a last three.
    vectors, parts = ceil_divide(y.channels, machine.lanes()), [slice(None)]
    if vectors > 3 and panel_vectors(y.channels) == 1:
        parts = [slice(cut := (vectors - 3) * machine.lanes()), slice(cut, None)]
    for outputs in parts:
        filters = builder.filters(weight[:, outputs] if swapped else weight[outputs], None, swapped)
        direct.convolve(builder, x, filters, y[:, outputs], window, epilogue.part(outputs))


def _deconvolve(builder: Builder, x: Image, weight: Image, y: Image, window: Window, epilogue: Epilogue) -> None:
    """The outputs of each phase of the stride are a plain convolution with some of the taps, in reverse order."""
    for phase in product(*(range(min(pair)) for pair in zip(window.stride, y.size, strict=True))):
        taps, pads = [], []
        for start, kernel, stride, pad, dilation in zip(phase, *window, strict=True):
            own = range((start + pad) % stride, kernel, stride)
            taps.append(slice(own[-1], None, -stride) if own else slice(0))
            pads.append((len(own) - 1) * dilation - (start + pad) // stride)
        rows, columns = (slice(start, None, stride) for start, stride in zip(phase, window.stride, strict=True))
        part = weight[:, :, taps[0], taps[1]]
        own_window = Window(part.size, (1, 1), tuple(pads), window.dilation)
        _convolve(builder, x, part, y[:, :, rows, columns], own_window, epilogue.part(slice(None), rows, columns), True)


def _weight_gradient(builder: Builder, x: Image, dy: Image, window: Window) -> Image:
    # Both gradient kernels take whole vectors of inputs.
    if scheme := choose_scheme(window, max(x.channels, machine.lanes()), dy.shape, training=True):
        return winograd_gradient.weight_gradient(builder, x, dy, scheme, window.pad, window.dilation[0])
    return direct.weight_gradient(builder, x, dy, window)


def _merged_groups(weight: Tensor, groups: int) -> Tensor:
    """Join neighbouring groups, with zeros between them, until each has whole vectors of outputs."""
    outputs, inputs = len(weight) // groups, weight.shape[1]
    fitting = (n for n in range(1, groups) if groups % n == 0 and n * outputs % machine.lanes() == 0)
    if (count := next(fitting, groups)) == 1:
        return weight
    merged = weight.new_zeros(groups // count, count, outputs, count, inputs, *weight.shape[2:])
    for index in range(count):
        merged[:, index, :, index] = weight.unflatten(0, (-1, count, outputs))[:, index]
    return merged.flatten(3, 4).flatten(0, 2).contiguous(memory_format=torch.channels_last)


def _top_shape(fused: Convolution, x: Image) -> Axes:
    module, window = fused.members[0], _window(fused.members[0])
    if module.transposed:
        size = [length - 2 * pad for length, pad in zip(window.reach(x.size), window.pad, strict=True)]
    else:
        axes = zip(x.size, window.pad, window.reach((1, 1)), window.stride, strict=True)
        size = [(length + 2 * pad - reach) // stride + 1 for length, pad, reach, stride in axes]
    require(x.channels == module.in_channels and min(size) > 0)
    return x.shape[0], sum(fused.widths), *size


def _depthwise(builder: Builder, fused: Convolution, x: Image, y: Image, epilogue: Epilogue) -> Image:
    module, window = fused.members[0], _window(fused.members[0])
    filters, bias = builder.blobs(fused.weights)
    builder.forward_only(filters, bias, None if has_backward(fused) else x)
    if builder.training:
        shape, (taps, _, row, column) = (1, y.channels, *window.kernel), filters.buffer.strides
        by_channel = Image(replace(filters.buffer, strides=(0, taps, row, column)), shape)
        weight = copies.copy(builder, by_channel, memory.image(shape))
    else:
        weight = builder.once("weight", lambda: memory.padded_constant(fused.weights()[0].transpose(0, 1)))
    epilogue = epilogue._replace(bias=bias and builder.vector(bias, y.channels))
    methods: list[channelwise.Method] = ["convolution", "deconvolution"]
    forward, backward = methods[::-1] if module.transposed else methods
    channelwise.slide(builder, forward, x, y, window, weight, epilogue)
    builder.derive(
        sums := y[:], x, lambda dy: channelwise.slide(builder, backward, dy, memory.image(x.shape), window, weight)
    )
    return sums


def convolution(builder: Builder, fused: Convolution, x: Image, epilogue: Epilogue, sparse: bool) -> tuple[Image, bool]:
    """Return the top, and whether the 2x2 pooling that follows is done. `sparse` says that its gradient is mostly 0."""
    module, window, shape = fused.members[0], _window(fused.members[0]), _top_shape(fused, x)
    require(epilogue.residual is None or epilogue.residual.shape == shape)
    y = memory.image(shape)
    if _is_depthwise(module):
        derive_epilogue(builder, y, _depthwise(builder, fused, x, y, epilogue), epilogue)
        return y, False

    def weights() -> tuple[Tensor, Tensor | None]:
        weight, bias = fused.weights()
        return _merged_groups(weight, module.groups), bias

    weight, bias = builder.blobs(fused.weights if module.groups == 1 else weights)
    epilogue = epilogue._replace(bias=bias and builder.vector(bias, y.channels))
    groups = 1 if module.transposed else x.channels // weight.channels
    if fused.pool and groups == 1 and not module.transposed and window.dilation == (1, 1):
        scheme = choose_scheme(window, x.channels, shape, builder.training, pool=True)
        if scheme and builder.variables.isdisjoint([x, weight, bias]):
            y = memory.image((*shape[:2], *(ceil_divide(length, 2) for length in shape[2:])))
            winograd.convolve(builder, x, builder.filters(weight, scheme), y, window.pad, 1, epilogue, shape[2:])
            return y, True
    if module.transposed:
        _deconvolve(builder, x, weight, y, window, epilogue)
    else:
        for group in range(groups):
            inputs, outputs = (slice(group * n // groups, (group + 1) * n // groups) for n in (x.channels, y.channels))
            _convolve(builder, x[:, inputs], weight[outputs], y[:, outputs], window, epilogue.part(outputs))
    if not has_backward(fused):
        builder.forward_only(x, weight, bias, epilogue.residual)
    sums = y[:]
    _derive_sums(builder, sums, x, weight, window, module.transposed, sparse)
    derive_epilogue(builder, y, sums, epilogue, bias)
    return y, False


def _derive_sums(
    builder: Builder, sums: Image, x: Image, weight: Image, window: Window, transposed: bool, sparse: bool
) -> None:
    """Backwards, a convolution is a deconvolution with the same weights, and the reverse."""

    def bottom_gradient(dy: Image) -> Image:
        (_convolve if transposed else _deconvolve)(
            builder, dy, weight, dx := memory.image(x.shape), window, NO_EPILOGUE
        )
        return dx

    if sparse and not transposed and window.stride == window.dilation == (1, 1) and x.channels % machine.lanes() == 0:
        builder.derive_many(
            [sums], [x, weight], lambda dy: sparse_gradient.backward(builder, x, dy, weight, window.pad)
        )
    else:
        builder.derive(sums, x, bottom_gradient)
        builder.derive(
            sums, weight, lambda dy: _weight_gradient(builder, *((dy, x) if transposed else (x, dy)), window)
        )


def inner_product(builder: Builder, layer: InnerProduct, x: Image, epilogue: Epilogue) -> Image:
    """This is a convolution whose window is the whole bottom. It is lowered for inference only."""
    matrix = (layer.weight.T if layer.transpose else layer.weight).detach()
    require(math.prod(x.shape[1:]) == matrix.shape[1])
    (bias,) = builder.blobs(lambda: [layer.bias])
    filters, epilogue = matrix.reshape(-1, *x.shape[1:]), epilogue._replace(bias=bias)
    if x.shape[0] == 1:
        weight = builder.once(("by input", x.shape[1:]), lambda: memory.padded_constant(filters.transpose(0, 1)))
        return single_inner_product(builder, x, weight, epilogue)

    def packed() -> Filters:
        return builder.filters(memory.constant(filters.contiguous(memory_format=torch.channels_last)), None)

    y = memory.image((x.shape[0], len(matrix), 1, 1))
    direct.convolve(builder, x, builder.once(("packed", x.shape[1:]), packed), y, Window(x.size), epilogue)
    return y
