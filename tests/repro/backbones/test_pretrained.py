"""Converted weights against timm's own arithmetic, which is restated here from its state dict."""

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file
from torch.nn import functional as F

from converters.data.transform import image_blob
from repro.backbones.initialization import backbone_net, load_pretrained
from repro.backbones.narrowing import informative_channels, narrow
from repro.backbones.pretrained import HUB_MODELS, Pretrained, vgg_gain
from repro.errors import ReproError
from repro.families import recipe_of
from repro.recipe import MEAN

FULL = recipe_of("bdig", "paper")


def timm_state(backbone):
    path = try_to_load_from_cache(HUB_MODELS[backbone][0], "model.safetensors")
    if not isinstance(path, str):
        pytest.skip(f"needs {HUB_MODELS[backbone][0]}, which any run at the cpu profile downloads")
    return load_file(path)


def converted_and_timm_input(backbone, blob, scenes):
    pixels = image_blob([scenes.train[0].read()[:96, :96]]).float()
    net = backbone_net(Pretrained(backbone), FULL)
    load_pretrained(net, Pretrained(backbone))
    ours = net.run({"data": pixels - torch.tensor(MEAN).view(3, 1, 1)}, [blob])[blob]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return ours, (pixels.flip(1) / 255 - mean) / std


def assert_close(ours, theirs):
    # Not exact: the two pad with means that are up to 0.7 of a grey level apart.
    assert (ours - theirs).abs().max() < 0.02 * theirs.abs().max()


@torch.no_grad()
def test_vgg(scenes):
    state = timm_state("vgg16")
    ours, x = converted_and_timm_input("vgg16", "conv5_3", scenes)
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        x = F.max_pool2d(x, 2) if index in (5, 10, 17, 24) else x
        x = F.conv2d(x, state[f"features.{index}.weight"], state[f"features.{index}.bias"], padding=1).relu()
    assert_close(ours / vgg_gain(13), x)


@torch.no_grad()
def test_resnet(scenes):
    state = timm_state("resnet50")
    ours, x = converted_and_timm_input("resnet50", "res4f", scenes)

    def conv_bn(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        statistics = (state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, stride=stride, padding=weight.shape[2] // 2), *statistics)

    x = F.max_pool2d(conv_bn(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, index in [(stage, index) for stage, depth in ((1, 3), (2, 4), (3, 6)) for index in range(depth)]:
        block, stride = f"layer{stage}.{index}", 1 + (stage > 1 and index == 0)
        y = conv_bn(x, f"{block}.conv1", f"{block}.bn1").relu()
        y = conv_bn(conv_bn(y, f"{block}.conv2", f"{block}.bn2", stride).relu(), f"{block}.conv3", f"{block}.bn3")
        x = (y + (x if index else conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride))).relu()
    assert_close(ours, x)


def test_without_a_network_the_message_says_what_to_fetch(monkeypatch):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(ReproError, match=r"vgg16.tv_in1k/resolve/main/model.safetensors.*--vgg"):
        Pretrained("vgg16").read()


def test_another_nets_weights_are_refused(tmp_path):
    tiny = FULL.changed(stages=(4,) * 5, resnet_stages=(8,) * 3, fc=4)
    backbone_net(Pretrained("resnet50"), tiny).save(tmp_path / "resnet.caffemodel")
    with pytest.raises(ReproError, match="has no layer 'conv1_1'"):
        load_pretrained(backbone_net(Pretrained("vgg16"), tiny), Pretrained("vgg16", tmp_path / "resnet.caffemodel"))


def test_a_copy_of_a_kept_channel_is_not_informative():
    a, b = torch.randn(2, 500, generator=torch.Generator().manual_seed(0))
    assert 2 in informative_channels(torch.stack([3 * a, 3 * a, b], 1), 2)


@pytest.mark.parametrize(("backbone", "blob"), [("vgg16", "conv2_2"), ("resnet50", "res2c")])
def test_narrowing_to_the_same_width_keeps_every_channel_up_to_its_scale(backbone, blob):
    torch.manual_seed(0)
    recipe = FULL.changed(stages=(8,) * 5, resnet_stages=(16,) * 3, fc=8, filler="msra")
    wide, student = (backbone_net(Pretrained(backbone), r) for r in (recipe, recipe.changed(batch_norm=True)))
    for node in wide.nodes:
        if node.type == "BatchNorm":
            node.blobs[1].fill_(1), node.blobs[2].fill_(1)
    images = torch.randn(4, 3, 96, 96)
    narrow(wide, student, images, input_scale=0.5)
    with torch.no_grad():
        a, b = (net.run({"data": x}, [blob])[blob] for net, x in ((wide, images), (student, images / 2)))
    a, b = (F.normalize(x.transpose(0, 1).flatten(1)) for x in (a, b))
    assert (a @ b.T).amax(1).median() > 0.99


def test_caffes_resnet_is_refused_by_a_net_with_timms_strides(tmp_path):
    tiny, from_caffe = FULL.changed(stages=(4,) * 5, resnet_stages=(8,) * 3), Pretrained("resnet50", tmp_path / "net")
    backbone_net(from_caffe, tiny).save(from_caffe.file)
    load_pretrained(backbone_net(from_caffe, tiny), from_caffe)
    with pytest.raises(ReproError, match="'res3a_branch2a' has the stride"):
        load_pretrained(backbone_net(Pretrained("resnet50"), tiny), from_caffe)
