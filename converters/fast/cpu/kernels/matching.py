"""Matching one image's priors to its boxes. The result is that of `layers.matching.match_priors`, ties included."""

import math
from collections.abc import Sequence

from converters.fast.cpu.kernels.boxes import overlap
from converters.fast.cpu.language import Code, Pointer, Value, Variable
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
