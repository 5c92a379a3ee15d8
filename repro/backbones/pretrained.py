"""ImageNet weights for a backbone: the user's caffemodel, or timm's converted to Caffe's conventions."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from converters.files import sha256_of
from converters.formats import Blob, Weights, read_weights
from repro.backbones.nets import RESNET_DEPTHS, VGG_DEPTHS
from repro.backbones.vgg import subsample_fc
from repro.errors import ReproError
from repro.recipe import MEAN

HUB_MODELS = {"vgg16": ("timm/vgg16.tv_in1k", "553 MB"), "resnet50": ("timm/resnet50.a1_in1k", "102 MB")}
TIMM_MEAN = 255 * np.array([0.406, 0.456, 0.485], np.float32)  # BGR
TIMM_STD = 255 * np.array([0.225, 0.224, 0.229], np.float32)


@dataclass(frozen=True)
class Pretrained:
    backbone: str
    file: Path | None = None  # None stands for timm's

    @property
    def origin(self) -> str:
        """The weights' name for a results page. A file's hash is part of it, since two files may share a name."""
        return (
            f"{self.file.name} (SHA-256 {file_digest(self.file)[:12]})" if self.file else HUB_MODELS[self.backbone][0]
        )

    @property
    def from_caffe(self) -> bool:
        return self.file is not None and self.file.suffix.lower() != ".safetensors"

    def read(self) -> Weights:
        if self.file and self.from_caffe:
            return subsample_fc(read_weights(self.file))
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        path = self.file or _download(self.backbone)
        try:
            return (vgg_from_timm if self.backbone == "vgg16" else resnet_from_timm)(load_file(path))
        except (SafetensorError, KeyError, ValueError):
            raise ReproError(f"{path}: not the model.safetensors of {HUB_MODELS[self.backbone][0]}") from None


@cache
def file_digest(path: Path) -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        raise ReproError(f"{path}: {error.strerror}") from None


def _download(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    model, size = HUB_MODELS[backbone]
    if isinstance(cached := try_to_load_from_cache(model, "model.safetensors"), str):
        return Path(cached)
    print(f"Downloading {model} ({size}) from huggingface.co, once.", file=sys.stderr)
    try:
        return Path(hf_hub_download(model, "model.safetensors"))
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        option = "--vgg" if backbone == "vgg16" else "--resnet"
        raise ReproError(
            f"cannot download {model} ({type(error).__name__}). Fetch https://huggingface.co/{model}/resolve/main/"
            f"model.safetensors on another machine, put it anywhere, and pass {option} PATH/model.safetensors"
        ) from None


def _fold_input(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert a first layer that expects standardised RGB into one that expects BGR in 0..255, less MEAN."""
    weight = weight[:, ::-1] / TIMM_STD[:, None, None]
    return weight, bias + weight.sum((2, 3)) @ (np.array(MEAN, np.float32) - TIMM_MEAN)


def vgg_from_timm(state: Mapping[str, np.ndarray]) -> Weights:
    """Convert timm's VGG-16 to Caffe's names and input convention, with fc6 and fc7 subsampled as SSD has them."""
    names = [f"conv{stage}_{i}" for stage, depth in enumerate(VGG_DEPTHS, 1) for i in range(1, depth + 1)]
    sources = [f"features.{i}" for i in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]
    layers = {
        name: (state[f"{source}.weight"], state[f"{source}.bias"])
        for name, source in zip([*names, "fc6", "fc7"], [*sources, "pre_logits.fc1", "pre_logits.fc2"], strict=True)
    }
    layers["conv1_1"] = _fold_input(*layers["conv1_1"])
    weights = subsample_fc({name: [Blob(weight), Blob(bias)] for name, (weight, bias) in layers.items()})
    # Folding leaves conv1_1 with tiny weights and huge gradients, which SGD at the paper's rate destroys. ReLU commutes
    # with a positive factor, so all layers can share the shrinking equally.
    for index, (name, blobs) in enumerate(weights.items()):
        weight, bias = (blob.values for blob in blobs if blob)
        before, after = (vgg_gain(depth) for depth in (index, index + 1))
        weights[name] = [Blob(weight * (after / before)), Blob(bias * after)]
    return weights


def vgg_gain(depth: int) -> float:
    """How much larger than timm's the converted activations are after `depth` of the 15 layers."""
    return float(TIMM_STD.mean()) ** (1 - depth / 15) if depth else 1


def resnet_from_timm(state: Mapping[str, np.ndarray]) -> Weights:
    arrays: dict[str, list[np.ndarray]] = {}

    def add(name: str, suffix: str, conv: str, norm: str) -> None:
        arrays[name] = [state[f"{conv}.weight"]]
        arrays[f"bn{suffix}"] = [state[f"{norm}.running_mean"], state[f"{norm}.running_var"], np.ones(1, np.float32)]
        arrays[f"scale{suffix}"] = [state[f"{norm}.weight"], state[f"{norm}.bias"]]

    add("conv1", "_conv1", "conv1", "bn1")
    arrays["conv1"] = list(_fold_input(arrays["conv1"][0], np.zeros(64, np.float32)))
    for stage, depth in enumerate(RESNET_DEPTHS, 2):
        for index, letter in enumerate("abcdef"[:depth]):
            block = f"layer{stage - 1}.{index}"
            branches = {f"2{branch}": (f"conv{n}", f"bn{n}") for n, branch in enumerate("abc", 1)}
            if index == 0:
                branches["1"] = ("downsample.0", "downsample.1")
            for branch, (conv, norm) in branches.items():
                suffix = f"{stage}{letter}_branch{branch}"
                add(f"res{suffix}", suffix, f"{block}.{conv}", f"{block}.{norm}")
    return {name: [Blob(values) for values in blobs] for name, blobs in arrays.items()}
