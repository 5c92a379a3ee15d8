"""Each module of the two papers against its equation, written out here with torch's functions."""

import math

import pytest
import torch
from torch.nn import functional as F

from converters import Net
from repro.families import recipe_of
from repro.families.bdig import modules
from repro.families.ganet.net import Ganet
from repro.net_builder import NetBuilder

CHANNELS = 8


class Module:
    """A module alone as a net, with random weights and inputs, and its layers as functions."""

    def __init__(self, add_layers, **sizes):
        torch.manual_seed(0)
        builder = NetBuilder("module", recipe_of("bdig", "paper"))
        self.inputs = {name: torch.randn(2, CHANNELS, *size) for name, size in sizes.items()}
        for name, x in self.inputs.items():
            builder.add("Input", name, input_param={"shape": [{"dim": x.shape}]})
            builder.channels[name] = CHANNELS
        top = add_layers(builder)
        self.net = Net("module", definition=builder.net).requires_grad_(False)
        for node in self.net.nodes:
            for blob in node.blobs if node.type in ("Convolution", "Scale", "BatchNorm") else ():
                blob.uniform_(0.5, 1.5) if node.type == "BatchNorm" else blob.normal_(0, 0.4)
        self.output = self.net.run(self.inputs, [top])[top]

    def conv(self, name, x, kernel, rate=1):
        weight, *bias = self.net.params[name]
        assert weight.shape[2:] == (kernel, kernel)
        return F.conv2d(x, weight, *bias, padding=rate * (kernel // 2), dilation=rate)

    def norm(self, name, x):
        (mean, variance, count), (gain, shift) = (self.net.params[f"{kind}_{name}"] for kind in ("bn", "scale"))
        return F.batch_norm(x, mean / count, variance / count, gain, shift)

    def block(self, name, x, kernel, rate=1):
        return self.norm(name, self.conv(name, x, kernel, rate)).relu()

    def assert_gives(self, expected):
        assert expected.std() > 0.01
        torch.testing.assert_close(self.output, expected, atol=1e-4, rtol=1e-4)


def doubled(x, like):
    """Bilinear interpolation to twice the size, with zeros beyond the edges as Caffe's Deconvolution has them."""
    larger = F.interpolate(F.pad(x, [1] * 4), scale_factor=2, mode="bilinear")
    return larger[..., 2 : 2 + like.shape[2], 2 : 2 + like.shape[3]]


@pytest.mark.parametrize("rates", [(1, 2), (2, 3), (1, 2, 3)])
def test_the_dilated_ftm(rates):
    """F = Cat(D_3,1(s), D_3,2(s), D_3,3(s)), joined by a 1 x 1 convolution."""
    m = Module(lambda net: modules.feature_transform(net, "m", "image", 4, 6, rates), image=(9, 10))
    s = m.block("m_32", m.block("m_31", m.inputs["image"], 3), 1)
    m.assert_gives(m.block("m_34", torch.cat([m.block(f"m_33_r{r}", s, 3, r) for r in rates], 1), 1))


def test_residual_product_fusion():
    """Y = W((W_k F) * (W_p G) + G)."""
    m = Module(lambda net: modules.residual_product(net, "m", "f", "g"), f=(5, 6), g=(5, 6))
    f, g = m.inputs.values()
    m.assert_gives(m.block("m_fused", m.conv("m_wk", f, 1) * m.conv("m_wp", g, 1) + g, 3))


@pytest.mark.parametrize("size", [(8, 8), (7, 9)])
def test_lam(size):
    """The mask is a max pooling, three convolutions, one more, interpolation and a sigmoid. It multiplies the trunk."""
    m = Module(lambda net: modules.light_attention(net, "m", "x"), x=size)
    x = m.inputs["x"]
    down = F.max_pool2d(x, 2, ceil_mode=True)
    down = m.block("m_lam_down3", m.block("m_lam_down2", m.block("m_lam_down1", down, 1), 3), 3)
    m.assert_gives(m.block("m_lam_trunk", x, 1) * doubled(m.conv("m_lam_logit", down, 1), x).sigmoid())


def test_ram():
    """H = (1 + M(x)) * T(x), between two residual units."""
    m = Module(lambda net: modules.residual_attention(net, "m", "x"), x=(7, 8))

    def unit(name, x):
        inner = m.block(f"m_ram_{name}_b", m.block(f"m_ram_{name}_a", x, 1), 3)
        return (x + m.norm(f"m_ram_{name}_c", m.conv(f"m_ram_{name}_c", inner, 1))).relu()

    x = unit("pre", m.inputs["x"])
    mask = doubled(unit("mask2", unit("mask1", F.max_pool2d(x, 2, ceil_mode=True))), x)
    mask = m.conv("m_ram_logit", m.block("m_ram_mix", mask, 1), 1).sigmoid()
    m.assert_gives(unit("post", (1 + mask) * unit("trunk2", unit("trunk1", x))))


@pytest.mark.parametrize(("keep_scale", "gain"), [(False, 1), (True, math.sqrt(CHANNELS))])
def test_fem(keep_scale, gain):
    """z_i is the mean of channel i, s = z / |z|, and the output is s_i * x_i."""
    m = Module(lambda net: modules.feature_enhancement(net, "x", keep_scale), x=(5, 6))
    x = m.inputs["x"]
    z = x.mean((2, 3), keepdim=True)
    m.assert_gives(gain * z / z.norm(dim=1, keepdim=True) * x)


@pytest.mark.parametrize("fusion", ["early", "late", "mixed"])
def test_background_attention(fusion):
    """The deeper map's channel means give a class vector, from which two convolutions make a gate for each channel."""
    m = Module(lambda net: Ganet(merge=fusion)._merge(net, "m", "deep", "skip", 6), deep=(4, 5), skip=(7, 10))
    deep, skip = m.inputs.values()
    up = m.block("m_soft", doubled(deep, skip), 3)
    vector = m.conv("m_class", up.mean((2, 3), keepdim=True), 1).relu()

    def gated(name, x):
        return x * m.conv(f"m_{name}_fc2", m.conv(f"m_{name}_fc1", vector, 1).relu(), 1).sigmoid()

    merged = torch.cat([up, skip if fusion == "late" else gated("early", skip)], 1)
    merged = m.block("m", m.block("m_reduce", merged, 1), 3)
    m.assert_gives(merged if fusion == "early" else gated("late", merged))
