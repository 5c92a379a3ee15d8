"""Matching one image's priors to its boxes. The result is that of `layers.matching.match_priors`, ties included."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from converters.fast.cpu import machine
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.boxes import overlap
from converters.fast.cpu.language import Code, Pointer, Value, Variable
from converters.fast.cpu.schedule import run_now
from converters.layers.matching import TOUCHING


def match(
    code: Code,
    boxes: Pointer,
    count: Value,
    priors: Sequence[Pointer],
    length: Value,
    threshold: Value,
    results: tuple[Pointer, Pointer],
    scratch: Pointer,
) -> None:
    """Write each prior's box (-1 for none) and its best IoU to the two `results`, both as floats.

    The boxes are (count, 4). The priors are four planes of corners, whose `length` is in whole vectors. `scratch` has
    room for length + 2 * count floats.
    """
    matches, best = results
    free, values, wanted = scratch, scratch + length, scratch + length + count

    def survey(box: Value, first_time: bool) -> None:
        """Find the box's first choice among the free priors."""
        corners = [(boxes + box * 4 + side).scalar().broadcast() for side in range(4)]
        most, where = Variable(code.full(0)), Variable(code.full(0))
        for offset in code.vectors(length):
            iou = overlap(corners, [(plane + offset).load() for plane in priors])
            if first_time:
                better = iou > (best + offset).load()
                (best + offset).store(better.choose(iou, (best + offset).load()))
                (matches + offset).store(better.choose(box.to_float().broadcast(), (matches + offset).load()))
            else:
                iou *= (free + offset).load()
            where.set((iou > most.get()).choose(offset.to_float().broadcast(), where.get()))
            most.set((iou > most.get()).choose(iou, most.get()))
        largest = most.get().reduce(Value.at_least)
        places = most.get().equals(largest).choose(where.get() + code.lane_numbers(), math.inf)
        (values + box).store(largest.first())
        (wanted + box).store(places.reduce(Value.at_most).first().to_integer())

    for plane, value in ((free, 1), (best, 0), (matches, -1)):
        code.fill(plane, length, value)
    for box in code.loop(count):
        survey(box, True)
    for offset in code.vectors(length):
        iou = (best + offset).load()
        kept = (iou > TOUCHING) & ~(iou < threshold.broadcast())
        (matches + offset).store(kept.choose((matches + offset).load(), -1))

    # The bipartite step: the best pair that is left goes first, and overrides the threshold's choice.
    # A box whose choice was taken looks again only when its turn comes, since its old IoU bounds its new one.
    winner = Variable(code.integer(0))

    def find_winner() -> None:
        winner.set(code.integer(0))
        for box in code.loop(count):
            winner.set(((values + box).scalar() > (values + winner.get()).scalar()).choose(box, winner.get()))

    with code.when(count > 0):
        find_winner()
        for _ in code.repeat(lambda: (values + winner.get()).scalar() > TOUCHING):
            prior = (wanted + winner.get()).integer()
            is_free = (free + prior).scalar() > 0
            with code.when(is_free):
                (matches + prior).store(winner.get().to_float())
                for place in (free + prior, values + winner.get()):
                    place.store(code.full(0).first())
            with code.when(~is_free):
                survey(winner.get(), False)
            find_winner()


@Kernel
def _match_images(
    code: Code,
    threshold: float,
    *,
    boxes: Pointer,
    priors: Pointer,
    matches: Pointer,
    best: Pointer,
    count: Value,
    length: Value,
    priors_step: Value,
) -> None:
    """Match one image, whose priors are (4, length) and whose `count` boxes may end in empty ones as padding."""
    boxes, used = boxes + code.task * count * 4, Variable(code.integer(0))
    for box in code.loop(count):
        used.set(((boxes + box * 4 + 2).scalar() > (boxes + box * 4).scalar()).choose(box + 1, used.get()))
    planes = [priors + code.task * priors_step + length * side for side in range(4)]
    results = (matches + code.task * length, best + code.task * length)
    match(code, boxes, used.get(), planes, length, code.full(threshold).first(), results, code.scratch)


def match_boxes(boxes: Tensor, priors: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """Match (N, G, 4) boxes to (P, 4) or (N, P, 4) priors. Returns each prior's box (-1 for none) and best IoU."""
    (images, count), real = boxes.shape[:2], priors.shape[-2]
    planes = nn.functional.pad(priors.float().mT, (0, -real % machine.lanes())).contiguous()
    length = planes.shape[-1]
    matches, best = torch.empty(2, images, length, dtype=torch.float32)
    run_now(
        _match_images,
        math.inf if threshold is None else threshold,
        tasks=images,
        scratch=length + 2 * count,
        count=count,
        length=length,
        priors_step=4 * length if priors.ndim == 3 else 0,
        boxes=boxes.float().contiguous(),
        priors=planes,
        matches=matches,
        best=best,
    )
    return matches[:, :real].long(), best[:, :real]
