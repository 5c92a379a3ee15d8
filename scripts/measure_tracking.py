"""Print the table of docs/tracking.md: the tracker's counts beside the true ones.

python scripts/measure_tracking.py [--run RUN] [--uavdt UAV-benchmark-MOTD_v1.0/GT]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from repro import Detector
from repro.data.scenes.traffic import VIEW, TrafficFrame, traffic_video
from repro.tracking.accuracy import Counts, degraded, tracked_counts, true_counts
from repro.tracking.line import Line

SECONDS = 30
UAVDT_SIZE = (1024, 540)


def print_row(name: str, pairs: Iterable[tuple[Counts, Counts]]) -> None:
    """Print the sums over the videos, and the largest error on any one."""
    counted, true = (np.array([(each.distinct, each.forward + each.backward) for each in side]) for side in zip(*pairs))  # noqa: B905
    worst = (100 * np.abs(counted - true) / np.maximum(true, 1)).max(0)
    cells = [f"{counted[:, i].sum()} / {true[:, i].sum()} | {worst[i]:.1f}%" for i in (0, 1)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def generated(seed: int, rate: float, dropped: float | Detector, compensate: bool) -> tuple[Counts, Counts]:
    frames, size, ends = list(traffic_video(seed, SECONDS, rate)), (VIEW, VIEW), (VIEW / 2, -20, VIEW / 2, VIEW)
    if isinstance(dropped, Detector):
        found, threshold = [each for _, each in dropped.stream(frame.pixels for frame in frames)], dropped.threshold
    else:
        found, threshold = list(degraded(frames, size, dropped, seed)), 0.5
    counted = tracked_counts(frames, found, rate, Line(ends, size), compensate, threshold)
    return counted, true_counts(frames, Line(ends, size))


def uavdt(file: Path, dropped: float, seed: int) -> tuple[Counts, Counts]:
    """The line is the frame's upright or level middle, whichever more vehicles cross. It is fixed in the picture."""
    table, frames = np.loadtxt(file, delimiter=","), []
    for number in range(1, int(table[:, 0].max()) + 1):
        rows = table[table[:, 0] == number]
        boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
        ids, labels, centres = rows[:, 1].astype(int), rows[:, 8].astype(int), rows[:, 2:4] + rows[:, 4:6] / 2
        frames.append(TrafficFrame(np.empty(0), number / 30, ids, boxes, labels, centres))
    width, height = UAVDT_SIZE
    lines = [Line(ends, UAVDT_SIZE) for ends in ((width / 2, 0, width / 2, height), (0, height / 2, width, height / 2))]
    line = max(lines, key=lambda line: sum(true_counts(frames, line)))
    found = degraded(frames, UAVDT_SIZE, dropped, seed)
    return tracked_counts(frames, found, 30, line, compensate=False), true_counts(frames, line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", help="a run that was trained on the generated scenes")
    parser.add_argument("--uavdt", type=Path, help="a folder of UAVDT's *_gt_whole.txt files")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105), help="of the videos and the noise")
    options = parser.parse_args()
    print("| video and boxes | distinct: counted / true | worst video | crossings: counted / true | worst video |")
    print("|---|---:|---:|---:|---:|")
    cases: list[tuple[str, float, float | Detector, bool]] = [
        ("10% dropped", 30, 0.1, True),
        ("30% dropped", 30, 0.3, True),
        ("10% dropped, 10 frames a second", 10, 0.1, True),
        ("10% dropped, 5 frames a second", 5, 0.1, True),
        ("10% dropped, without camera-motion compensation", 30, 0.1, False),
    ]
    if options.run:
        cases.append(("a trained net's boxes", 30, Detector.load(options.run), True))
    for name, *case in cases:
        print_row(f"generated, {name}", (generated(seed, *case) for seed in options.seeds))
    files = sorted(options.uavdt.glob("*_gt_whole.txt")) if options.uavdt else []
    for dropped in (0.1, 0.3) if files else ():
        pairs = (uavdt(file, dropped, seed) for file in files for seed in options.seeds)
        print_row(f"UAVDT, {dropped:.0%} dropped", pairs)


if __name__ == "__main__":
    main()
