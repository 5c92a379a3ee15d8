"""Classification and regression losses, and Accuracy."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.errors import ShapeNeeded
from converters.formats.schema import enum_name, optional
from converters.layers.registry import Layer, Shape, Translation, register_layer


def normalized(total: Tensor, mode: str, batch: int, full: int, valid: Tensor) -> Tensor:
    """Divide a summed loss by the count that loss_param.normalization chooses, or by 1 if that is 0."""
    if mode == "VALID":
        return total / valid.clamp(min=1)
    return total / max({"FULL": full, "BATCH_SIZE": batch, "NONE": 1}[mode], 1)


def cross_entropy(logits: Tensor, labels: Tensor, axis: int) -> Tensor:
    """Each position's loss. Caffe floors the probability at FLT_MIN, which caps the value but not the gradient."""
    terms = -logits.log_softmax(axis).gather(axis, labels.unsqueeze(axis)).squeeze(axis)
    return terms - (terms.detach() + math.log(torch.finfo(torch.float32).tiny)).clamp(min=0)


def by_class(scores: Tensor, labels: Tensor, axis: int, ignore: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Reshape scores to (outer, classes, inner). The labels and the mask of those that count are (outer, inner)."""
    scores = scores.reshape(math.prod(scores.shape[:axis]), scores.shape[axis], -1)
    labels = labels.long().reshape(scores.shape[0], scores.shape[2])
    counted = torch.ones_like(labels, dtype=torch.bool) if ignore is None else labels != ignore
    return scores, labels * counted, counted


class SoftmaxWithLoss(nn.Module):
    def __init__(
        self,
        axis: int,
        ignore_label: int | None,
        normalization: str,
        probabilities: bool = False,
        class_weights: tuple[float, ...] = (),
    ) -> None:
        super().__init__()
        self.axis, self.ignore_label, self.normalization = axis, ignore_label, normalization
        self.probabilities, self.class_weights = probabilities, class_weights

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        scores, labels, counted = by_class(logits, labels, self.axis, self.ignore_label)
        weights = (
            torch.tensor(self.class_weights, device=labels.device)[labels] * counted if self.class_weights else counted
        )
        total = (cross_entropy(scores, labels, 1) * weights).sum()
        loss = normalized(total, self.normalization, scores.shape[0], labels.numel(), counted.sum())
        return (loss, logits.detach().softmax(self.axis)) if self.probabilities else loss


class SigmoidCrossEntropyLoss(nn.Module):
    def __init__(self, ignore_label: int | None, normalization: str) -> None:
        super().__init__()
        self.ignore_label, self.normalization = ignore_label, normalization

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        targets = targets.detach().reshape(logits.shape)
        counted = torch.ones_like(targets) if self.ignore_label is None else targets.long() != self.ignore_label
        terms = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return normalized((terms * counted).sum(), self.normalization, logits.shape[0], logits.numel(), counted.sum())


class EuclideanLoss(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b.reshape(a.shape)).square().sum() / (2 * a.shape[0])


class SmoothL1Loss(nn.Module):
    """Quadratic up to 1 / sigma ** 2, then linear. Faster R-CNN's two weights multiply the difference and its loss."""

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        self.knee = 1 / sigma**2

    def forward(self, a: Tensor, b: Tensor, *weights: Tensor) -> Tensor:
        inside, outside = (weight.detach().reshape(a.shape) for weight in weights) if weights else (1, 1)
        distance = ((a - b.reshape(a.shape)) * inside).abs()
        terms = torch.where(distance < self.knee, distance * distance / (2 * self.knee), distance - self.knee / 2)
        return (terms * outside).sum() / a.shape[0]


class HingeLoss(nn.Module):
    def __init__(self, squared: bool) -> None:
        super().__init__()
        self.squared = squared

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        scores = scores.flatten(1)
        signs = 1 - 2 * nn.functional.one_hot(labels.long().flatten(), scores.shape[1])
        margins = (1 + signs * scores).relu()
        return (margins.square() if self.squared else margins).sum() / scores.shape[0]


class MultinomialLogisticLoss(nn.Module):
    def forward(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        return -probabilities.flatten(1).gather(1, labels.long().reshape(-1, 1)).clamp(min=1e-20).log().mean()


class ContrastiveLoss(nn.Module):
    def __init__(self, margin: float, legacy: bool) -> None:
        super().__init__()
        self.margin, self.legacy = margin, legacy

    def forward(self, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
        difference = (a - b).flatten(1)
        squared = difference.square().sum(1)
        apart = (self.margin - squared).relu() if self.legacy else (self.margin - difference.norm(dim=1)).relu() ** 2
        return torch.where(similar.flatten().long() != 0, squared, apart).mean() / 2


class Accuracy(nn.Module):
    def __init__(self, top_k: int, axis: int, ignore_label: int | None, per_class: bool = False) -> None:
        super().__init__()
        self.top_k, self.axis, self.ignore_label, self.per_class = top_k, axis, ignore_label, per_class

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        scores, labels, counted = by_class(scores, labels, self.axis, self.ignore_label)
        classes, truth = torch.arange(scores.shape[1], device=scores.device)[:, None], labels[:, None]
        true_score = scores.gather(1, truth)
        # Among equal scores Caffe ranks the higher class first.
        ahead = (scores > true_score) | ((scores == true_score) & (classes > truth))
        hit = (ahead.sum(1) < self.top_k) & counted
        accuracy = hit.sum() / counted.sum().clamp(min=1)
        if not self.per_class:
            return accuracy
        member = (classes == truth) & counted[:, None]
        return accuracy, (member & hit[:, None]).sum((0, 2)) / member.sum((0, 2)).clamp(min=1)


def _objective(build: partial[Any], shapes: Sequence[Shape] = ((),), discrete: bool = False) -> Translation:
    return Translation(build, shapes, any_image_size=True, discrete=discrete)


def normalization(layer: Layer, default: str = "VALID") -> str:
    param = layer.proto.loss_param
    if param.HasField("normalization"):
        return enum_name(param, "normalization")
    return {None: default, True: "VALID", False: "BATCH_SIZE"}[optional(param, "normalize")]


def _require_labels(layer: Layer, wanted: Shape, bottom: int = 1) -> None:
    count, shape = math.prod(wanted), layer.shapes[bottom]
    if math.prod(shape) != count:
        error = layer.error(f"{layer.shape} needs {count} target values, not a blob of shape {shape}")
        raise ShapeNeeded(str(error), layer.proto.bottom[bottom], wanted)


def _class_axis(layer: Layer, axis: int) -> int:
    axis = layer.axis(axis)
    _require_labels(layer, layer.shape[:axis] + layer.shape[axis + 1 :])
    return axis


@register_layer("SoftmaxWithLoss", bottoms=2, tops=(1, 2), loss=True, note="With SegNet's `class_weighting`.")
def softmax_with_loss(layer: Layer) -> Translation:
    axis, both = _class_axis(layer, layer.proto.softmax_param.axis), len(layer.proto.top) == 2
    param, classes = layer.proto.loss_param, layer.shape[axis]
    weights = tuple(param.class_weighting) if param.weight_by_label_freqs else ()
    layer.require(len(weights) == classes * param.weight_by_label_freqs, f"needs {classes} class_weighting values")
    ignored = optional(param, "ignore_label")
    build = partial(SoftmaxWithLoss, axis, ignored, normalization(layer), both, class_weights=weights)
    return _objective(build, [(), layer.shape] if both else [()])


@register_layer("SigmoidCrossEntropyLoss", bottoms=2, loss=True)
def sigmoid_cross_entropy_loss(layer: Layer) -> Translation:
    _require_labels(layer, layer.shape)
    ignored = optional(layer.proto.loss_param, "ignore_label")
    return _objective(partial(SigmoidCrossEntropyLoss, ignored, normalization(layer, "BATCH_SIZE")))


@register_layer("EuclideanLoss", bottoms=2, loss=True)
def euclidean_loss(layer: Layer) -> Translation:
    _require_labels(layer, layer.shape)
    return _objective(partial(EuclideanLoss))


@register_layer("SmoothL1Loss", bottoms=(2, 4), loss=True, note="Two bottoms, or Faster R-CNN's four with `sigma`.")
def smooth_l1_loss(layer: Layer) -> Translation:
    layer.require(len(layer.shapes) != 3, "a single weight bottom is not supported; give none, or inside and outside")
    for bottom in range(1, len(layer.shapes)):
        _require_labels(layer, layer.shape, bottom)
    return _objective(partial(SmoothL1Loss, sigma=layer.proto.smooth_l1_loss_param.sigma))


@register_layer("HingeLoss", bottoms=2, loss=True)
def hinge_loss(layer: Layer) -> Translation:
    _require_labels(layer, layer.shape[: layer.axis(0) + 1])
    return _objective(partial(HingeLoss, squared=enum_name(layer.proto.hinge_loss_param, "norm") == "L2"))


@register_layer("MultinomialLogisticLoss", bottoms=2, loss=True)
def multinomial_logistic_loss(layer: Layer) -> Translation:
    _require_labels(layer, layer.shape[: layer.axis(0) + 1])
    return _objective(partial(MultinomialLogisticLoss))


@register_layer("ContrastiveLoss", bottoms=3, loss=True)
def contrastive_loss(layer: Layer) -> Translation:
    _require_labels(layer, layer.shape)
    _require_labels(layer, layer.shape[: layer.axis(0) + 1], bottom=2)
    param = layer.proto.contrastive_loss_param
    return _objective(partial(ContrastiveLoss, param.margin, legacy=param.legacy_version))


@register_layer("Accuracy", bottoms=2, tops=(1, 2))
def accuracy(layer: Layer) -> Translation:
    param = layer.proto.accuracy_param
    axis, per_class = _class_axis(layer, param.axis), len(layer.proto.top) == 2
    layer.require(param.top_k <= layer.shape[axis], f"top_k exceeds the {layer.shape[axis]} classes")
    build = partial(Accuracy, param.top_k, axis, optional(param, "ignore_label"), per_class)
    return _objective(build, [(), (layer.shape[axis],)] if per_class else [()], discrete=True)
