"""The layers of Faster R-CNN and R-FCN. A region is a row (image, x1, y1, x2, y2) in pixels, both ends included."""

import math
from functools import partial

import torch
import yaml
from torch import Tensor, nn

from converters.layers.onnx_operator import standard_operator
from converters.layers.registry import Layer, Translation, register_layer
from converters.layers.suppression import Suppression, with_onnx_suppression

IMAGE_INFO = "im_info"  # the input in which these nets take the image's height, width and scale

# Each gives one row for each region, whatever the size of the image.
_per_region = partial(Translation, any_image_size=True, fixed_size_tops=True, discrete=True)


def round_as_c(x: Tensor) -> Tensor:
    """Round halves away from zero; torch rounds them to the even number."""
    return x.sign() * (x.abs() + 0.5).floor()


class Proposal(nn.Module):
    """Turns a region proposal network's maps into regions, with their scores if `gives_scores`.

    The bottoms are (1, 2 A, H, W) probabilities, (1, 4 A, H, W) offsets, and the image's (height, width, scale).
    `anchors` holds the A (width, height) pairs. `before` and `after` limit the regions that enter and leave the NMS.
    """

    def __init__(
        self,
        anchors: tuple[tuple[float, float], ...],
        stride: int,
        before: int,
        after: int,
        gives_scores: bool = False,
        nms_threshold: float = 0.7,
        min_size: float = 16.0,
    ) -> None:
        super().__init__()
        self.anchors, self.stride, self.before, self.min_size = anchors, stride, before, min_size
        self.gives_scores, self.suppression = gives_scores, Suppression(nms_threshold, after)

    @torch.no_grad()
    def forward(self, probabilities: Tensor, offsets: Tensor, info: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if len(offsets) != 1:
            raise ValueError("takes one image at a time")
        sizes, info = torch.tensor(self.anchors, dtype=offsets.dtype, device=offsets.device), info.reshape(-1)
        rows, columns = offsets.shape[2:]
        dx, dy, dw, dh = offsets[0].permute(1, 2, 0).reshape(rows, columns, -1, 4).unbind(3)
        # The anchors of the first cell are centred on a square of 16 pixels, whatever the stride.
        y, x = (torch.arange(cells, device=offsets.device) * self.stride + 8 for cells in (rows, columns))
        centres = torch.stack([dx * sizes[:, 0] + x[:, None], dy * sizes[:, 1] + y[:, None, None]], 3)
        half = torch.stack([dw, dh], 3).exp() * sizes / 2
        limits = torch.stack([info[1], info[0]]) - 1
        first, last = (
            torch.minimum(end.reshape(-1, 2), limits).clamp(min=0) for end in (centres - half, centres + half)
        )
        large = last - first + 1 >= self.min_size * info[2]
        scores = probabilities[0, len(sizes) :].permute(1, 2, 0).reshape(-1)
        ranked = scores.masked_fill(~(large[:, 0] & large[:, 1]), -math.inf).sort(descending=True, stable=True)
        scores, order = (part[: self.before] for part in ranked)
        image, kept = self.suppression(torch.cat([first, last + 1], 1)[order][None], scores[None])
        regions = torch.cat([image[:, None].to(first.dtype), torch.cat([first, last], 1)[order[kept]]], 1)
        return (regions, scores[kept][:, None]) if self.gives_scores else regions


class ROIPooling(nn.Module):
    """Cuts each region into a grid of bins, and takes the maximum of each."""

    def __init__(self, size: tuple[int, int], scale: float) -> None:
        super().__init__()
        self.size, self.scale = size, scale

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        regions = regions.detach().reshape(-1, 5)
        corners = round_as_c(regions[:, 1:] * self.scale)
        rows = self._bins(corners[:, 1], corners[:, 3], self.size[0], x.shape[2])
        columns = self._bins(corners[:, 0], corners[:, 2], self.size[1], x.shape[3])
        pixels, empty = x.permute(0, 2, 3, 1).contiguous(), x.new_zeros(x.shape[1])
        bins = [
            pixels[image, top:bottom, left:right].flatten(0, 1).max(0).values
            if top < bottom and left < right
            else empty
            for image, own_rows, own_columns in zip(regions[:, 0].long().tolist(), rows, columns, strict=True)
            for top, bottom in own_rows
            for left, right in own_columns
        ]
        return torch.stack([*bins, empty])[:-1].reshape(-1, *self.size, x.shape[1]).permute(0, 3, 1, 2)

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


class PSROIPooling(nn.Module):
    """Position-sensitive pooling: each of a region's `side` x `side` bins averages channels of its own."""

    def __init__(self, outputs: int, side: int, scale: float) -> None:
        super().__init__()
        self.outputs, self.side, self.scale = outputs, side, scale

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        image, *corners = regions.detach().reshape(-1, 5).unbind(1)
        height, width = x.shape[2:]
        top, bottom = (edge[:, None, :, None] for edge in self.bins(corners[1], corners[3], height))
        left, right = (edge[:, None, None] for edge in self.bins(corners[0], corners[2], width))
        # A bin's sum is four look-ups in a summed-area table. In float32, their difference would lose digits.
        table = nn.functional.pad(x, (1, 0, 1, 0)).double().cumsum(2).cumsum(3).reshape(-1)
        channels = torch.arange(self.outputs * self.side**2, device=x.device).reshape(-1, self.side, self.side)
        first_row = (image.long()[:, None, None, None] * x.shape[1] + channels) * (height + 1)
        upper, lower = ((first_row + row) * (width + 1) for row in (top, bottom))
        sums = table[lower + right] - table[lower + left] - (table[upper + right] - table[upper + left])
        return sums.to(x.dtype) / ((bottom - top) * (right - left)).to(x.dtype).clamp(min=1)

    def bins(self, first: Tensor, last: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Where the bins of R regions start and end along one axis of the map, both as (R, side)."""
        start, end = round_as_c(first) * self.scale, (round_as_c(last) + 1) * self.scale
        step = (end - start).clamp(min=0.1) / self.side
        edges = torch.arange(self.side + 1, device=first.device) * step[:, None] + start[:, None]
        return edges[:, :-1].floor().clamp(0, limit).long(), edges[:, 1:].ceil().clamp(0, limit).long()


def _anchor_sizes(scales: list[float]) -> tuple[tuple[float, float], ...]:
    """The three shapes of area 16 x 16, in whole pixels, each at every scale."""
    widths = {ratio: round(16 / math.sqrt(ratio)) for ratio in (0.5, 1, 2)}
    return tuple((width * scale, round(width * ratio) * scale) for ratio, width in widths.items() for scale in scales)


@register_layer(
    "rpn.proposal_layer.ProposalLayer",
    bottoms=3,
    tops=(1, 2),
    note="Faster R-CNN's Python layer, with the limits of its stock configuration.",
)
def proposal(layer: Layer) -> Translation:
    try:
        settings = yaml.safe_load(layer.proto.python_param.param_str.replace("!!python/tuple", ""))
    except yaml.YAMLError:
        settings = None
    stock = isinstance(settings, dict) and set(settings) - {"scales"} == {"feat_stride"}
    layer.require(stock, "param_str must give 'feat_stride', and may give 'scales'; register a changed layer yourself")
    anchors = _anchor_sizes([float(scale) for scale in settings.get("scales", (8, 16, 32))])
    batch, _, *size = layer.image_shape()
    wanted = [(batch, count * len(anchors), *size) for count in (2, 4)]
    layer.require(list(layer.shapes[:2]) == wanted, f"{len(anchors)} anchors need bottoms of the shapes {wanted}")
    layer.require(math.prod(layer.shapes[2]) >= 3, "the third bottom must hold the image's height, width and scale")
    before, after = (12000, 2000) if layer.phase == "TRAIN" else (6000, 300)
    tops = len(layer.proto.top)
    build = partial(Proposal, anchors, int(settings["feat_stride"]), before=before, after=after, gives_scores=tops == 2)
    return _per_region(build, [(1, 5), (1, 1)][:tops], onnx_form=with_onnx_suppression)


def _count_regions(layer: Layer) -> int:
    layer.require(math.prod(layer.shapes[1][1:]) == 5, f"regions need five values each, not {layer.shapes[1]}")
    return layer.shapes[1][0]


@register_layer("ROIPooling", bottoms=2, note="From Fast R-CNN.")
def roi_pooling(layer: Layer) -> Translation:
    param = layer.proto.roi_pooling_param
    size = (param.pooled_h, param.pooled_w)
    shape = (_count_regions(layer), layer.image_shape()[1], *size)
    return _per_region(partial(ROIPooling, size, param.spatial_scale), [shape], onnx_form=OnnxROIPooling)


@register_layer("PSROIPooling", bottoms=2, note="From R-FCN.")
def psroi_pooling(layer: Layer) -> Translation:
    param = layer.proto.psroi_pooling_param
    outputs, side, channels = param.output_dim, param.group_size, layer.image_shape()[1]
    layer.require(outputs * side**2 == channels, f"output_dim x group_size ** 2 must equal the {channels} channels")
    shape = (_count_regions(layer), outputs, side, side)
    return _per_region(partial(PSROIPooling, outputs, side, param.spatial_scale), [shape])
