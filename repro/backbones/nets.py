"""VGG-16 and ResNet-50 at any width, under the layer names of their Caffe releases."""

from collections.abc import Callable
from typing import Any

from repro.net_builder import NetBuilder

VGG_DEPTHS = (2, 2, 3, 3, 3)
RESNET_DEPTHS = (3, 4, 6)  # res2 to res4: GANet uses nothing deeper
SIZE_ONLY = "pool1_size"  # a layer that only gives a Crop its size, and so needs no weights


def vgg_conv(net: NetBuilder, name: str, x: str, channels: int, kernel: int = 3, **options: Any) -> str:
    if net.widths.batch_norm:
        return net.conv_bn_relu(name, x, channels, kernel, **options)
    suffix = name.removeprefix("conv").removeprefix("fc")
    return net.relu(net.conv(name, x, channels, kernel, **options), f"relu{suffix}")


def vgg(net: NetBuilder, stages: int = 5, tap: Callable[[str], str] = str) -> str:
    """Add VGG's first `stages` stages. `tap` gets each one's top, and gives the bottom for the next."""
    x = "data"
    for stage, (depth, channels) in enumerate(zip(VGG_DEPTHS[:stages], net.widths.stages, strict=False), 1):
        if stage > 1:
            x = net.max_pool(f"pool{stage - 1}", x)
        for index in range(1, depth + 1):
            if stage > net.widths.frozen:
                x = vgg_conv(net, f"conv{stage}_{index}", x, channels)
            else:
                x = net.relu(net.freeze(net.conv(f"conv{stage}_{index}", x, channels)), f"relu{stage}_{index}")
        x = tap(x)
    return x


def vgg_fc(net: NetBuilder, x: str, dilation: int = 3) -> str:
    x = vgg_conv(net, "fc6", x, net.widths.fc, dilation=dilation)
    return vgg_conv(net, "fc7", x, net.widths.fc, 1)


def resnet(net: NetBuilder, stride_first: bool = False) -> list[str]:
    """Add ResNet-50 up to res4f, and return its features at strides 2, 4, 8 and 16.

    The Caffe release halves the size in a block's first convolution (`stride_first`); timm's weights, in its second.
    """

    def conv_bn(name: str, x: str, channels: int, kernel: int, stride: int = 1) -> str:
        x = net.conv(name, x, channels, kernel, stride=stride, bias_term=name == "conv1")
        return net.batch_norm(x, "_conv1" if name == "conv1" else name.removeprefix("res"))

    features = [net.relu(conv_bn("conv1", "data", net.widths.stages[0], 7, 2))]
    x = net.max_pool("pool1", features[0], 3, pad=0 if stride_first else 1)
    if not stride_first:
        # torch rounds this size down; cropping to a 1 x 1 convolution of the same stride does that in any Caffe.
        like = net.freeze(net.conv(SIZE_ONLY, features[0], 1, 1, stride=2, bias_term=False))
        x = net.add("Crop", "pool1_crop", x, like)
    for stage, (depth, outer) in enumerate(zip(RESNET_DEPTHS, net.widths.resnet_stages, strict=True), 2):
        for index, letter in enumerate("abcdef"[:depth]):
            block, stride = f"res{stage}{letter}", 2 if index == 0 and stage > 2 else 1
            strides = (stride, 1) if stride_first else (1, stride)
            shortcut = conv_bn(f"{block}_branch1", x, outer, 1, stride) if index == 0 else x
            x = net.relu(conv_bn(f"{block}_branch2a", x, outer // 4, 1, strides[0]))
            x = net.relu(conv_bn(f"{block}_branch2b", x, outer // 4, 3, strides[1]))
            x = net.relu(net.sum(block, shortcut, conv_bn(f"{block}_branch2c", x, outer, 1)))
        features.append(x)
    return features
