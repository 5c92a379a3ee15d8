"""What SSD and RefineDet share: the data layer, the prediction heads, the loss and the output."""

from collections.abc import Sequence
from typing import Any

from repro.net_builder import NetBuilder
from repro.recipe import MEAN, Augmentation, Recipe

VARIANCE = [0.1, 0.1, 0.2, 0.2]
DISTORTION = {
    "brightness_prob": 0.5,
    "brightness_delta": 32,
    "contrast_prob": 0.5,
    "contrast_lower": 0.5,
    "contrast_upper": 1.5,
    "hue_prob": 0.5,
    "hue_delta": 18,
    "saturation_prob": 0.5,
    "saturation_lower": 0.5,
    "saturation_upper": 1.5,
}


def data_layer(net: NetBuilder, recipe: Recipe, training: bool) -> None:
    if training:
        net.training_data(recipe, _annotated_data)
    else:
        net.input(recipe.augmentation.size, recipe.augmentation.size)


def _annotated_data(net: NetBuilder, recipe: Recipe) -> None:
    images = recipe.augmentation
    side = images.crop or images.size
    modes = ["LINEAR"] if images.crop else ["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"]
    transform = {
        "mirror": True,
        "mean_value": MEAN,
        "force_color": True,  # or a grey image would stop Caffe
        "resize_param": {"resize_mode": "WARP", "height": side, "width": side, "interp_mode": modes},
        "emit_constraint": {"emit_type": "CENTER"},
        "distort_param": DISTORTION,
    }
    if images.input_scale != 1:
        transform["scale"] = images.input_scale
    if not images.crop:
        transform["expand_param"] = {"prob": 0.5, "max_expand_ratio": 4}
    samplers = _crop_samplers(images) if images.crop else _ssd_samplers()
    net.add(
        "AnnotatedData",
        "data",
        tops=["data", "label"],
        transform_param=transform,
        data_param={"source": "trainval_lmdb", "batch_size": recipe.schedule.batch, "backend": "LMDB"},
        annotated_data_param={"batch_sampler": samplers, "label_map_file": "labelmap.prototxt"},
    )


def _ssd_samplers() -> list[dict[str, Any]]:
    window = {"min_scale": 0.3, "max_scale": 1, "min_aspect_ratio": 0.5, "max_aspect_ratio": 2}
    constraints = [{"min_jaccard_overlap": overlap} for overlap in (0.1, 0.3, 0.5, 0.7, 0.9)]
    constraints.append({"max_jaccard_overlap": 1})
    return [{"max_sample": 1, "max_trials": 1}] + [
        {"sampler": window, "sample_constraint": constraint, "max_sample": 1, "max_trials": 50}
        for constraint in constraints
    ]


def _crop_samplers(images: Augmentation) -> list[dict[str, Any]]:
    """Windows that show objects at about their size in testing. Most hold a box: the loss ignores the others."""
    low, high = (min(images.crop / images.size / zoom, 1) for zoom in reversed(images.zoom))
    window = {"min_scale": low, "max_scale": high, "min_aspect_ratio": 0.8, "max_aspect_ratio": 1.25}
    return [
        {"sampler": window, "sample_constraint": {"min_object_coverage": 0.7}, "max_sample": 7, "max_trials": 100},
        {"sampler": window, "max_sample": 1, "max_trials": 1},
    ]


def heads(net: NetBuilder, name: str, sources: Sequence[tuple[str, str, int]], classes: int) -> tuple[str, str]:
    """Add the layers that predict box offsets and class scores. A source is (name, blob, anchors in a cell)."""
    flat: dict[str, list[str]] = {"loc": [], "conf": []}
    for head, blob, anchors in sources:
        for kind, values in (("loc", 4), ("conf", classes)):
            filler = {"type": "xavier"} if net.widths.filler == "xavier" else {"type": "gaussian", "std": 0.01}
            x = net.conv(f"{head}_mbox_{kind}", blob, anchors * values, weight_filler=filler)
            permuted = net.add("Permute", f"{x}_perm", x, permute_param={"order": [0, 2, 3, 1]})
            flat[kind].append(net.add("Flatten", f"{x}_flat", permuted))
    return net.concat(f"{name}_loc", *flat["loc"]), net.concat(f"{name}_conf", *flat["conf"])


def priors(net: NetBuilder, head: str, blob: str, **param: Any) -> str:
    return net.add("PriorBox", f"{head}_mbox_priorbox", blob, "data", prior_box_param={"variance": VARIANCE, **param})


def probabilities(net: NetBuilder, conf: str, classes: int) -> str:
    x = net.reshape(f"{conf}_reshape", conf, 0, -1, classes)
    return net.add("Flatten", f"{conf}_flatten", net.add("Softmax", f"{conf}_softmax", x, softmax_param={"axis": 2}))


def loss(net: NetBuilder, name: str, bottoms: Sequence[str], classes: int) -> None:
    net.add(
        "MultiBoxLoss",
        name,
        *bottoms,
        propagate_down=[index < 2 for index in range(len(bottoms))],
        loss_param={"normalization": "VALID"},
        multibox_loss_param={"num_classes": classes, "code_type": "CENTER_SIZE", "neg_pos_ratio": 3},
    )


def output(net: NetBuilder, bottoms: Sequence[str], classes: int) -> None:
    param = {
        "num_classes": classes,
        "nms_param": {"nms_threshold": 0.45, "top_k": 1000},
        "code_type": "CENTER_SIZE",
        "keep_top_k": 500,
        "confidence_threshold": 0.01,
    }
    net.add("DetectionOutput", "detection_out", *bottoms, detection_output_param=param)


def normalize(net: NetBuilder, name: str, x: str, scale: float) -> str:
    param = {"across_spatial": False, "channel_shared": False, "scale_filler": {"type": "constant", "value": scale}}
    return net.add("Normalize", name, x, norm_param=param)
