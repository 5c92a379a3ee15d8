"""Layers of other forks that change a map's resolution."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.schema import optional
from converters.layers.registry import Layer, Translation, register_layer, regular
from converters.layers.standard_operator import standard_operator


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


class ROIPooling(nn.Module):
    """Fast R-CNN's pooling. A region is (image, x1, y1, x2, y2) in input pixels, both ends included."""

    def __init__(self, size: tuple[int, int], scale: float) -> None:
        super().__init__()
        self.size, self.scale = size, scale

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        regions = regions.detach().reshape(-1, 5)
        scaled = regions[:, 1:] * self.scale
        corners = scaled.sign() * (scaled.abs() + 0.5).floor()  # C rounds halves away from zero
        rows = self._bins(corners[:, 1], corners[:, 3], self.size[0], x.shape[2])
        columns = self._bins(corners[:, 0], corners[:, 2], self.size[1], x.shape[3])
        pooled = x.new_zeros(len(regions), x.shape[1], *self.size)
        for index, image in enumerate(regions[:, 0].long().tolist()):
            for i, (top, bottom) in enumerate(rows[index]):
                for j, (left, right) in enumerate(columns[index]):
                    if top < bottom and left < right:
                        pooled[index, :, i, j] = x[image, :, top:bottom, left:right].flatten(1).max(1).values
        return pooled

    @staticmethod
    def _bins(first: Tensor, last: Tensor, count: int, limit: int) -> list[list[list[int]]]:
        edges = ((last - first + 1).clamp(min=1) / count)[:, None] * torch.arange(count + 1, device=first.device)
        bins = torch.stack([edges[:, :-1].floor(), edges[:, 1:].ceil()], 2) + first[:, None, None]
        return bins.clamp(0, limit).long().tolist()


class OnnxROIPooling(nn.Module):
    def __init__(self, layer: ROIPooling) -> None:
        super().__init__()
        self.size, self.scale = layer.size, layer.scale

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        regions = regions.reshape(-1, 5)
        like = torch.zeros(len(regions), int(x.shape[1]), *self.size)
        return standard_operator("MaxRoiPool", like, x, regions, pooled_shape=self.size, spatial_scale=self.scale)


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


@register_layer("Upsample", bottoms=(1, 2), note="Nearest neighbour; SegNet's unpooling is refused.")
def upsample(layer: Layer) -> Translation:
    layer.require(len(layer.shapes) == 1, "SegNet's unpooling with a mask bottom is not supported")
    scale = layer.proto.upsample_param.scale
    batch, channels, height, width = layer.image_shape()
    return regular(partial(nn.Upsample, scale_factor=scale), [(batch, channels, height * scale, width * scale)])


@register_layer("ROIPooling", bottoms=2, note="From Fast R-CNN.")
def roi_pooling(layer: Layer) -> Translation:
    param = layer.proto.roi_pooling_param
    layer.require(math.prod(layer.shapes[1][1:]) == 5, f"regions need five values each, not {layer.shapes[1]}")
    size = (param.pooled_h, param.pooled_w)
    shape = (layer.shapes[1][0], layer.image_shape()[1], *size)
    build = partial(ROIPooling, size, param.spatial_scale)
    return Translation(build, [shape], onnx_form=OnnxROIPooling, any_image_size=True, fixed_size_tops=True)
