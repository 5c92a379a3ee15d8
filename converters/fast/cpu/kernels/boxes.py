"""IoU and non-maximum suppression. They round as `layers.boxes` does, and so keep exactly the same boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.language import Code, Pointer, Real, Value, Variable
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.runner import kernels_work
from converters.fast.cpu.schedule import run_now
from converters.layers import boxes as plain


def overlap(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """Return, lane by lane, the IoU of two boxes given as xmin, ymin, xmax, ymax."""
    width, height = ((a[i + 2].at_most(b[i + 2]) - a[i].at_least(b[i])).at_least(0) for i in (0, 1))
    shared = width * height
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared).at_least(1e-30)


@Kernel
def _suppress(code: Code, *, boxes: Pointer, kept: Pointer, count: Value, threshold: Real, eta: Real) -> None:
    """Write the indices of the boxes that are kept to `kept`, and their number to `kept[count]`."""
    planes = [code.scratch + (count + code.lanes) * side for side in range(4)]
    found, limit = Variable(code.integer(0)), Variable(threshold)
    for index in code.loop(count):
        corners = [(boxes + index * 4 + side).scalar() for side in range(4)]
        covered = Variable(code.full(0) > 0)
        for offset in code.vectors(found.get()):
            mask = code.first_lanes(found.get() - offset)
            iou = overlap([(plane + offset).load() for plane in planes], [corner.broadcast() for corner in corners])
            covered.set(covered.get() | (mask & (iou > limit.get().broadcast())))
        with code.when(~covered.get().any()):
            for plane, corner in zip(planes, corners, strict=True):
                (plane + found.get()).store(corner)
            (kept + found.get()).store(index)
            found.set(found.get() + 1)
            limit.set((limit.get() > 0.5).choose(limit.get() * eta, limit.get()))
    (kept + count).store(found.get())


def nms(boxes: Tensor, threshold: float, eta: float = 1.0) -> Tensor:
    """Greedy non-maximum suppression of (K, 4) boxes in falling order of score. Returns the indices kept."""
    if boxes.shape[1:] != (4,):
        raise ValueError(f"boxes must be (K, 4), not {tuple(boxes.shape)}")
    if not boxes.is_cpu or boxes.dtype != torch.float32 or not kernels_work():
        return plain.nms(boxes, threshold, eta)
    count = len(boxes)
    kept = torch.empty(count + 1, dtype=torch.int32)
    numbers = {"count": count, "threshold": threshold, "eta": eta}
    run_now(_suppress, tasks=1, scratch=4 * (count + LINE), boxes=boxes.contiguous(), kept=kept, **numbers)
    return kept[: int(kept[count])].long()
