"""MultiBoxLoss and its gradient in one kernel: refining the priors, matching, mining, and the two loss terms."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

import torch

from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.matching import match
from converters.fast.cpu.language import Code, Number, Pointer, Real, Value, Variable, round_up
from converters.fast.cpu.machine import LINE

_LARGEST_LOSS = -math.log(torch.finfo(torch.float32).tiny)  # Caffe floors the probability
_LABEL_FIELDS, _IMAGE, _CLASS, _CORNERS, _DIFFICULT = 8, 0, 1, 3, 7


class Settings(NamedTuple):
    """The layer's fields of the same names."""

    classes: Value
    background: Value
    use_difficult: Value
    overlap_threshold: Real
    negative_ratio: Real
    negative_overlap: Real
    objectness_threshold: Real
    loc_weight: Real
    conf_weight: Real


class Scratch(Generic[Number]):
    """The offsets of the parts of a thread's scratch memory, and its size. A plane has one value for each prior."""

    def __init__(self, priors: Number, classes: Number, labels: Number) -> None:
        self.length: Number = round_up(priors, LINE)
        self.planes: list[Number] = [self.length * index for index in range(21)]  # the kernel names them
        self.logits: Number = self.length * len(self.planes)  # a plane for each class
        self.boxes: Number = self.logits + self.length * classes
        self.box_classes: Number = self.boxes + labels * 4
        self.matching: Number = self.box_classes + labels
        self.size: Number = self.matching + self.length + labels * 2


def _to_planes(code: Code, rows: Pointer, width: Value | int, count: Value, planes: Sequence[Pointer]) -> None:
    """Copy the first columns of a (count, width) matrix to planes, and fill those up with zeros."""
    for plane in planes:
        code.fill(plane + (round_up(count, LINE) - LINE), code.integer(LINE))
    for row in code.loop(count):
        for column, plane in enumerate(planes):
            (plane + row).store((rows + row * width + column).scalar())


def _total(code: Code, length: Value, term: Callable[[Value], Value]) -> Value:
    """Sum a function of each vector's offset in the planes."""
    total = Variable(code.full(0))
    for offset in code.vectors(length):
        total.set(total.get() + term(offset))
    return total.get().reduce(Value.__add__).first()


def _keep_hardest(code: Code, hardness: Pointer, length: Value, wanted: Value) -> None:
    """Set all but the `wanted` largest values to -1. Of equal ones the first are kept."""

    def count_above(limit: Value) -> Value:
        return _total(code, length, lambda at: ((hardness + at).load() > limit.broadcast()).choose(code.full(1), 0))

    # Positive floats are ordered like their bits, so the smallest value to keep is found bit by bit.
    bits = Variable(code.integer(0))
    for step in code.loop(31):
        trial = bits.get() + (code.integer(1 << 30) >> step)
        bits.set((count_above((trial - 1).bits_to_float()) < wanted).choose(bits.get(), trial))
    limit = (wanted > 0).choose(bits.get().bits_to_float(), math.inf)
    ties = Variable(wanted - count_above(limit))
    for prior in code.loop(length):
        value = (hardness + prior).scalar()
        tie = value.equals(limit) & (ties.get() > 0)
        ties.set(tie.choose(ties.get() - 1, ties.get()))
        (hardness + prior).store(((value > limit) | tie).choose(value, -1))


@Kernel
def multibox_loss(
    code: Code,
    *,
    loc: Pointer,
    conf: Pointer,
    priors: Pointer,
    labels: Pointer,
    arm_conf: Pointer,
    arm_loc: Pointer,
    of_loc: Pointer,
    of_conf: Pointer,
    results: Pointer,
    count: Value,
    rows: Value,
    layer: Settings,
) -> None:
    """A task is one image, with `count` priors; the batch has `rows` labels, whose classes must be in range.

    It writes the image's summed loss and its number of positives to `results`, and that loss's gradients.
    """
    layout, first = Scratch(count, layer.classes, rows), code.task * count
    planes, length = [code.scratch + plane for plane in layout.planes], layout.length
    anchors, variances, offsets, targets = (planes[start : start + 4] for start in range(0, 16, 4))
    matches, overlaps, objectness, target_classes, hardness = planes[16:]
    boxes, box_classes = code.scratch + layout.boxes, code.scratch + layout.box_classes

    def load(planes: Sequence[Pointer], at: Value) -> list[Value]:
        return [(plane + at).load() for plane in planes]

    def logits(label: Value) -> Pointer:
        return code.scratch + layout.logits + label * length

    _to_planes(code, priors, 4, count, anchors)
    _to_planes(code, priors + count * 4, 4, count, variances)
    code.fill(objectness, length, math.inf)
    with code.when(arm_conf.is_given()):
        _to_planes(code, arm_conf + first * 2 + 1, 2, count, [objectness])
    with code.when(arm_loc.is_given()):
        _to_planes(code, arm_loc + first * 4, 4, count, offsets)
        for at in code.vectors(length):
            for axis in range(2):
                (low, high), (shift, growth), scales = (
                    load(each[axis::2], at) for each in (anchors, offsets, variances)
                )
                centre = shift * scales[0] * (high - low) + (low + high) / 2
                half = (growth * scales[1]).exp() * (high - low) / 2
                (anchors[axis] + at).store(centre - half)
                (anchors[axis + 2] + at).store(centre + half)

    found = Variable(code.integer(0))
    for row in code.loop(rows):
        fields = labels + row * _LABEL_FIELDS
        usable = (fields + _DIFFICULT).scalar().equals(0) | (layer.use_difficult > 0)
        with code.when(usable & (fields + _IMAGE).scalar().equals(code.task.to_float())):
            for side in range(4):
                (boxes + found.get() * 4 + side).store((fields + _CORNERS + side).scalar())
            (box_classes + found.get()).store((fields + _CLASS).scalar().to_integer().at_most(layer.classes - 1))
            found.set(found.get() + 1)
    match(
        code,
        boxes,
        found.get(),
        anchors,
        length,
        layer.overlap_threshold,
        (matches, overlaps),
        code.scratch + layout.matching,
    )
    code.fill(target_classes, length, -1)
    positives = Variable(code.integer(0))
    for prior in code.loop(count):
        with code.when((box := (matches + prior).scalar().to_integer()) > -1):
            for side, plane in enumerate(targets):
                (plane + prior).store((boxes + box * 4 + side).scalar())
            (target_classes + prior).store((box_classes + box).integer().to_float())
            positives.set(positives.get() + 1)

    # The logits become the logarithms of the probabilities.
    for label in code.loop(layer.classes):
        _to_planes(code, conf + first * layer.classes + label, layer.classes, count, [logits(label)])
    for at in code.vectors(length):
        largest, total = Variable(code.full(-math.inf)), Variable(code.full(0))
        for label in code.loop(layer.classes):
            largest.set((logits(label) + at).load().at_least(largest.get()))
        for label in code.loop(layer.classes):
            total.set(total.get() + ((logits(label) + at).load() - largest.get()).exp())
        logarithm = total.get().log()
        for label in code.loop(layer.classes):
            (logits(label) + at).store((logits(label) + at).load() - largest.get() - logarithm)
        free = ((target_classes + at).load() < 0) & ((overlaps + at).load() < layer.negative_overlap.broadcast())
        free &= code.first_lanes(count - at) & ~((objectness + at).load() < layer.objectness_threshold.broadcast())
        (hardness + at).store(
            free.choose((code.full(0) - (logits(layer.background) + at).load()).at_most(_LARGEST_LOSS), -1)
        )
    _keep_hardest(code, hardness, length, (positives.get().to_float() * layer.negative_ratio).to_integer().to_float())

    def confidence_loss(at: Value) -> Value:
        """It leaves the gradient in place of the logits."""
        target = ((hardness + at).load() < 0).choose(
            (target_classes + at).load(), layer.background.to_float().broadcast()
        )
        loss = Variable(code.full(0))
        for label in code.loop(layer.classes):
            logarithm, chosen = (logits(label) + at).load(), target.equals(label.to_float().broadcast())
            loss.set(chosen.choose((logarithm * -1).at_most(_LARGEST_LOSS), loss.get()))
            gradient = (logarithm.exp() - chosen.choose(code.full(1), 0)) * layer.conf_weight.broadcast()
            (logits(label) + at).store((target > -1).choose(gradient, 0))
        return loss.get()

    def location_loss(at: Value) -> Value:
        """The smooth L1 loss. It leaves the gradient in place of the offsets."""
        positive, loss = (target_classes + at).load() > -1, code.full(0)
        for axis in range(2):
            (low, high), (start, end) = load(anchors[axis::2], at), load(targets[axis::2], at)
            encoded = ((start + end) / 2 - (low + high) / 2) / (high - low), ((end - start) / (high - low)).log()
            for offset, variance, value in zip(offsets[axis::2], variances[axis::2], encoded, strict=True):
                error = positive.choose((offset + at).load() - value / (variance + at).load(), 0)
                slope = error.at_least(-1).at_most(1)
                loss += slope * (error - slope / 2)
                (offset + at).store(slope * layer.loc_weight.broadcast())
        return loss

    _to_planes(code, loc + first * 4, 4, count, offsets)
    loss = (
        _total(code, length, location_loss) * layer.loc_weight
        + _total(code, length, confidence_loss) * layer.conf_weight
    )
    (results + code.task * 2).store(loss)
    (results + code.task * 2 + 1).store(positives.get().to_float())
    for prior in code.loop(count):
        for side, plane in enumerate(offsets):
            (of_loc + (first + prior) * 4 + side).store((plane + prior).scalar())
        for label in code.loop(layer.classes):
            (of_conf + (first + prior) * layer.classes + label).store((logits(label) + prior).scalar())
