"""PriorBox: the anchors of one feature map."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.schema import Message
from converters.layers.registry import Layer, Translation, register_layer


class PriorBox(nn.Module):
    """Gives P priors as (1, 2, 4 P): their corners as fractions of the image's size, and their variances.

    `sizes`, `step` and `image_size` are (width, height) in pixels.
    """

    def __init__(
        self,
        sizes: tuple[tuple[float, float], ...],
        variance: tuple[float, ...],
        step: tuple[float, float] | None,
        image_size: tuple[int, int] | None,
        offset: float,
        clip: bool,
    ) -> None:
        super().__init__()
        self.sizes, self.variance, self.step, self.image_size = sizes, variance, step, image_size
        self.offset, self.clip = offset, clip
        self.cached: tuple[object, Tensor] | None = None

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        grid = (int(features.shape[3]), int(features.shape[2]))
        extent = self.image_size or (int(image.shape[3]), int(image.shape[2]))
        key = (grid, extent, features.device)
        cached = self.cached  # read once: another thread may replace it
        if cached is None or cached[0] != key:
            cached = self.cached = (key, self.priors(grid, extent).to(features.device))
        return cached[1].clone()

    def priors(self, grid: tuple[int, int], extent: tuple[int, int]) -> Tensor:
        step = self.step or (extent[0] / grid[0], extent[1] / grid[1])
        x, y = ((torch.arange(cells) + self.offset) * spacing for cells, spacing in zip(grid, step, strict=True))
        # Doubles from here on, as in Caffe: the last bit decides which of two equal priors a box gets.
        centres = torch.stack([x.expand(grid[1], -1), y[:, None].expand(-1, grid[0])], -1)[:, :, None].double()
        half = torch.tensor(self.sizes).double() / 2
        corners = (torch.cat([centres - half, centres + half], -1) / torch.tensor(extent * 2)).float().reshape(-1, 4)
        corners = corners.clamp(0, 1) if self.clip else corners
        return torch.stack([corners, torch.tensor(self.variance).expand_as(corners)]).reshape(1, 2, -1)


class TracedPriorBox(nn.Module):
    """Computes the priors in every call, so that in a trace they follow the image's size."""

    def __init__(self, layer: PriorBox) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        extent = self.layer.image_size or (image.shape[3], image.shape[2])
        return self.layer.priors((features.shape[3], features.shape[2]), extent)


def prior_sizes(param: Message) -> list[tuple[float, float]]:
    """The (width, height) of each prior of a cell, in Caffe's order."""
    ratios = [1.0] if param.use_default else []
    for ratio in param.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for index, size in enumerate(map(int, param.min_size)):  # Caffe truncates both sizes
        if param.use_default:
            sizes.append((size, size))
            sizes += [(math.sqrt(size * int(larger)),) * 2 for larger in param.max_size[index : index + 1]]
        sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios if abs(ratio - 1) >= 1e-6]
    return sizes


@register_layer("PriorBox", bottoms=2)
def prior_box(layer: Layer) -> Translation:
    param = layer.proto.prior_box_param
    numbers = [*param.min_size, *param.max_size, *param.aspect_ratio, *param.variance]
    layer.require(param.min_size, "needs a min_size")
    layer.require(all(0 < n < math.inf for n in numbers), "sizes, ratios and variances must be positive")
    layer.require(len(param.max_size) in (0, len(param.min_size)), "needs one max_size for each min_size, or none")
    layer.require(len(param.variance) in (0, 1, 4), "needs one variance or four")
    layer.require(
        param.use_default or not (param.max_size or any(abs(ratio - 1) < 1e-6 for ratio in param.aspect_ratio)),
        "use_default: false with a max_size or aspect_ratio 1 gives corrupt priors in Caffe",
    )
    sizes = prior_sizes(param)
    variance = tuple(param.variance) if len(param.variance) == 4 else tuple(param.variance or [0.1]) * 4
    step = (param.step_w or param.step, param.step_h or param.step)
    image = (param.img_w or param.img_size, param.img_h or param.img_size)
    layer.image_shape(1)
    build = partial(
        PriorBox,
        tuple(sizes),
        variance=variance,
        step=step if all(step) else None,
        image_size=image if all(image) else None,
        offset=param.offset,
        clip=param.clip,
    )
    return Translation(build, [(1, 2, 4 * len(sizes) * math.prod(layer.image_shape()[2:]))], needs_float32=False)


def check_priors(layer: Layer, classes: int, locations: int, arm: int) -> None:
    """Check that the bottoms agree on the number of priors. RefineDet's two ARM bottoms start at index `arm`."""
    priors = layer.shapes[2]
    layer.require(len(priors) >= 3 and priors[1] == 2 and priors[2] % 4 == 0, f"{priors} is not a blob of priors")
    count = priors[2] // 4
    for index, each in ((0, 4 * locations), (1, classes), (arm, 2), (arm + 1, 4)):
        if index < len(layer.shapes):
            shape = layer.shapes[index]
            layer.require(
                shape[:1] == layer.shape[:1] and math.prod(shape[1:]) == count * each,
                f"{count} priors need {count * each} values an image in {layer.proto.bottom[index]!r}, not {shape}",
            )
