"""Matching priors to boxes in one pass. The result is that of `layers.matching.match_priors`, ties included."""

import math

import torch
from torch import Tensor, nn

from converters.fast.cpu import machine
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.boxes import overlap
from converters.fast.cpu.language import Code, Pointer, Real, Value, Variable
from converters.fast.cpu.schedule import run_now
from converters.layers.matching import TOUCHING


@Kernel
def _match(
    code: Code,
    *,
    boxes: Pointer,
    priors: Pointer,
    matches: Pointer,
    best: Pointer,
    count: Value,
    length: Value,
    priors_step: Value,
    threshold: Real,
) -> None:
    """A task is one image. Its priors are (4, length), in whole vectors."""
    boxes, priors = boxes + code.task * count * 4, priors + code.task * priors_step
    matches, best = matches + code.task * length, best + code.task * length
    free, values, wanted = code.scratch, code.scratch + length, code.scratch + length + count

    def survey(box: Value, first_time: bool) -> None:
        """Find the box's first choice among the free priors."""
        corners = [(boxes + box * 4 + side).scalar().broadcast() for side in range(4)]
        most, where = Variable(code.full(0)), Variable(code.full(0))
        for offset in code.loop(length, code.lanes):
            iou = overlap(corners, [(priors + length * side + offset).load() for side in range(4)])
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

    for offset in code.loop(length, code.lanes):
        for row, value in ((free, 1), (best, 0), (matches, -1)):
            (row + offset).store(code.full(value))
    for box in code.loop(count):
        (values + box).store(code.full(0).first())
        with code.when((boxes + box * 4 + 2).scalar() > (boxes + box * 4).scalar()):  # padding is an empty box
            survey(box, True)
    for offset in code.loop(length, code.lanes):
        iou = (best + offset).load()
        (matches + offset).store((iou < threshold.broadcast()).choose(code.full(-1), (matches + offset).load()))
        (matches + offset).store((iou > TOUCHING).choose((matches + offset).load(), -1))

    # The bipartite step: the best pair that is left goes first, and overrides the threshold's choice.
    for _ in code.loop(count):
        winner = Variable(code.integer(0))
        for box in code.loop(count):
            winner.set(((values + box).scalar() > (values + winner.get()).scalar()).choose(box, winner.get()))
        with code.when((values + winner.get()).scalar() > TOUCHING):
            prior = (wanted + winner.get()).integer()
            (matches + prior).store(winner.get().to_float())
            for place in (free + prior, values + winner.get()):
                place.store(code.full(0).first())
            for box in code.loop(count):
                with code.when(((values + box).scalar() > TOUCHING) & (wanted + box).integer().equals(prior)):
                    survey(box, False)


def match_boxes(boxes: Tensor, priors: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
    """For (N, G, 4) boxes and (P, 4) or (N, P, 4) priors: each prior's box (-1 for none) and best IoU, as (N, P)."""
    (images, count), real = boxes.shape[:2], priors.shape[-2]
    planes = nn.functional.pad(priors.float().mT, (0, -real % machine.vector_unit().lanes)).contiguous()
    length = planes.shape[-1]
    matches, best = torch.empty(2, images, length, dtype=torch.float32)
    run_now(
        _match,
        tasks=images,
        scratch=length + 2 * count,
        count=count,
        length=length,
        priors_step=4 * length if priors.ndim == 3 else 0,
        threshold=math.inf if threshold is None else threshold,
        boxes=boxes.float().contiguous(),
        priors=planes,
        matches=matches,
        best=best,
    )
    return matches[:, :real].long(), best[:, :real]
