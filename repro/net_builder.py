"""A small vocabulary for writing a NetParameter. Each method adds layers and returns the name of their top."""

from collections.abc import Callable, Sequence
from typing import Any

from converters.formats import Message, pb
from repro.recipe import FINISH_STAGE, Recipe

WEIGHT = {"lr_mult": 1, "decay_mult": 1}
BIAS = {"lr_mult": 2, "decay_mult": 0}
FIXED = {"lr_mult": 0, "decay_mult": 0}
ZERO = {"type": "constant"}  # a filler


class NetBuilder:
    def __init__(self, name: str, recipe: Recipe) -> None:
        self.net: Message = pb.NetParameter(name=name)
        self.widths, self.average_fraction = recipe.widths, recipe.schedule.average_fraction
        self.channels: dict[str, int] = {}  # the number of channels of each blob

    def add(self, kind: str, name: str, *bottoms: str, tops: Sequence[str] = (), **fields: Any) -> str:
        tops = tops or [name]
        self.net.layer.add(name=name, type=kind, bottom=bottoms, top=tops, **fields)
        self.channels[tops[0]] = self.channels[bottoms[0]] if bottoms and bottoms[0] in self.channels else 3
        return tops[0]

    def input(self, height: int, width: int) -> str:
        return self.add("Input", "data", input_param={"shape": [{"dim": [1, 3, height, width]}]})

    def training_data(self, recipe: Recipe, add_layer: Callable[["NetBuilder", Recipe], None]) -> None:
        """Add the data layer. Where the recipe ends on larger crops, a second one feeds that stage."""
        add_layer(self, recipe)
        if finish := recipe.augmentation.finish:
            self.net.layer[-1].exclude.add(stage=[FINISH_STAGE])
            add_layer(self, recipe.changed(crop=finish[0], batch=finish[1]))
            self.net.layer[-1].include.add(stage=[FINISH_STAGE])

    def conv(self, name: str, x: str, channels: int, kernel: int = 3, kind: str = "Convolution", **options: Any) -> str:
        """A convolution that keeps the size, unless `options` (fields of convolution_param) say otherwise."""
        options = {
            "pad": kernel // 2 * options.get("dilation", 1),
            "weight_filler": {"type": self.widths.filler},
        } | options
        options |= {field: [options[field]] for field in ("pad", "stride", "dilation") if field in options}
        specs = [WEIGHT, BIAS] if options.get("bias_term", True) else [WEIGHT]
        param = {"num_output": channels, "kernel_size": [kernel], **options}
        self.add(kind, name, x, param=specs, convolution_param=param)
        self.channels[name] = channels
        return name

    def freeze(self, x: str) -> str:
        """Exclude the weights of the layer just added, whose top is x, from training."""
        for spec in self.net.layer[-1].param:
            spec.MergeFrom(pb.ParamSpec(**FIXED))
        return x

    def relu(self, x: str, name: str = "") -> str:
        return self.add("ReLU", name or f"{x}_relu", x, tops=[x])

    def batch_norm(self, x: str, suffix: str = "", gain: float = 1) -> str:
        """Add BatchNorm, and a Scale whose weights start at `gain`."""
        param = {"moving_average_fraction": self.average_fraction}
        self.add("BatchNorm", f"bn{suffix or '_' + x}", x, tops=[x], batch_norm_param=param)
        scale = {"bias_term": True} | ({"filler": {"value": gain}} if gain != 1 else {})
        return self.add("Scale", f"scale{suffix or '_' + x}", x, tops=[x], scale_param=scale)

    def conv_relu(self, name: str, x: str, channels: int, kernel: int = 3, **options: Any) -> str:
        return self.relu(self.conv(name, x, channels, kernel, **options))

    def conv_bn_relu(self, name: str, x: str, channels: int, kernel: int = 3, **options: Any) -> str:
        """Add a convolution, BatchNorm, Scale and ReLU, named as BDIG-Net's authors do: conv5_3_31, bn_5_3_31 ..."""
        suffix = "_" + name.removeprefix("conv").lstrip("_")
        x = self.conv(name, x, channels, kernel, bias_term=False, **options)
        return self.relu(self.batch_norm(x, suffix), f"relu{suffix}")

    def max_pool(self, name: str, x: str, kernel: int = 2, stride: int = 2, **options: Any) -> str:
        param = {"pool": "MAX", "kernel_size": kernel, "stride": stride, **options}
        return self.add("Pooling", name, x, pooling_param=param)

    def global_average(self, name: str, x: str) -> str:
        return self.add("Pooling", name, x, pooling_param={"pool": "AVE", "global_pooling": True})

    def sum(self, name: str, *bottoms: str) -> str:
        return self.add("Eltwise", name, *bottoms)

    def product(self, name: str, *bottoms: str) -> str:
        return self.add("Eltwise", name, *bottoms, eltwise_param={"operation": "PROD"})

    def concat(self, name: str, *bottoms: str, axis: int = 1) -> str:
        self.add("Concat", name, *bottoms, concat_param={"axis": axis})
        self.channels[name] = sum(self.channels[x] for x in bottoms)
        return name

    def reshape(self, name: str, x: str, *dims: int) -> str:
        return self.add("Reshape", name, x, reshape_param={"shape": {"dim": dims}})

    def scale_channels(self, name: str, x: str, weights: str) -> str:
        """Multiply x by `weights`, which is (N, C, 1, 1): one factor for each image and channel."""
        return self.add("Scale", name, x, self.add("Flatten", f"{name}_weights", weights), scale_param={"axis": 0})

    def upsample(self, name: str, x: str, like: str) -> str:
        """Double x's size bilinearly, by a frozen Deconvolution, and crop it to the size of `like`."""
        channels, filler = self.channels[x], {"type": "bilinear"}
        options = {"pad": 0, "stride": 2, "group": channels, "bias_term": False, "weight_filler": filler}
        doubled = self.freeze(self.conv(f"{name}_bilinear", x, channels, 4, "Deconvolution", **options))
        return self.add("Crop", name, doubled, like, crop_param={"axis": 2, "offset": [1]})
