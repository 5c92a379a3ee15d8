"""Layers of other forks that change a map's resolution."""

from functools import partial

from torch import Tensor, nn

from converters.formats.schema import optional
from converters.layers.registry import Layer, Translation, register_layer, regular


class Interp(nn.Module):
    """Bilinear resizing with aligned corners: to `size`, to a second bottom's size, or by factors."""

    def __init__(self, size: tuple[int, int] | None, zoom: int, shrink: int, crop: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.zoom, self.shrink, self.crop = size, zoom, shrink, crop

    def output_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return self.size or tuple((n - sum(self.crop) - 1) // self.shrink * self.zoom + 1 for n in size)

    def forward(self, x: Tensor, like: Tensor | None = None) -> Tensor:
        size = self.output_size(x.shape[2:]) if like is None else like.shape[2:]
        start, end = self.crop
        x = x[:, :, start : x.shape[2] - end, start : x.shape[3] - end]
        return nn.functional.interpolate(x, size, mode="bilinear", align_corners=True)


class Unpooling(nn.Module):
    """SegNet's Upsample: puts each value where a max pooling's mask says that the maximum was, and zeros elsewhere.

    The top has the given `size`, or else the bottom's size times `scale`, less `trim`.
    """

    def __init__(self, size: tuple[int, int] | None, scale: tuple[int, int], trim: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.scale, self.trim = size, scale, trim

    def output_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return self.size or tuple(n * scale - trim for n, scale, trim in zip(size, self.scale, self.trim, strict=True))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if x.shape != mask.shape:
            raise ValueError(f"the mask has the shape {tuple(mask.shape)}, and the values {tuple(x.shape)}")
        height, width = self.output_size(x.shape[2:])
        planes = x.new_zeros(*x.shape[:2], height * width).scatter(2, mask.flatten(2).long(), x.flatten(2))
        return planes.reshape(*x.shape[:2], height, width)


@register_layer("Interp", bottoms=(1, 2), note="From PSPNet: bilinear, with aligned corners.")
def interp(layer: Layer) -> Translation:
    param = layer.proto.interp_param
    shape = layer.image_shape()
    by_factor = optional(param, "zoom_factor") or optional(param, "shrink_factor")
    size = None if by_factor else (param.height, param.width)
    layer.require(min(param.zoom_factor, param.shrink_factor) >= 1, "zoom_factor and shrink_factor must be positive")
    layer.require(max(param.pad_beg, param.pad_end) <= 0, "pad_beg and pad_end can only crop (be negative)")
    crop = (-param.pad_beg, -param.pad_end)
    build = partial(Interp, size=size, zoom=param.zoom_factor, shrink=param.shrink_factor, crop=crop)
    out = layer.image_shape(1)[2:] if len(layer.shapes) == 2 else build().output_size(shape[2:])
    layer.require(min(out) > 0, "needs height and width, a zoom_factor or a shrink_factor")
    return Translation(build, [(*shape[:2], *out)])


@register_layer("Upsample", bottoms=(1, 2), note="Nearest neighbour, or with a mask bottom SegNet's unpooling.")
def upsample(layer: Layer) -> Translation:
    param, (batch, channels, *size) = layer.proto.upsample_param, layer.image_shape()
    if len(layer.shapes) == 1:
        layer.refuse(param, "scale_h", "scale_w", "pad_out_h", "pad_out_w", "upsample_h", "upsample_w")
        shape = (batch, channels, *(n * param.scale for n in size))
        return regular(partial(nn.Upsample, scale_factor=param.scale), [shape])
    layer.require(layer.shapes[1] == layer.shape, f"the mask has the shape {layer.shapes[1]}, not {layer.shape}")
    fixed = (param.upsample_h, param.upsample_w) if param.upsample_h and param.upsample_w else None
    scale = (param.scale_h, param.scale_w) if param.HasField("scale_h") else (param.scale, param.scale)
    build = partial(Unpooling, size=fixed, scale=scale, trim=(int(param.pad_out_h), int(param.pad_out_w)))
    return regular(build, [(batch, channels, *build().output_size(tuple(size)))], any_image_size=not fixed)
