"""The pictures and the table that `eval --out` writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from converters.files import write_atomically
from repro.data.dataset import Dataset, Detections, Sample
from repro.errors import ReproError
from repro.evaluation.detections_file import sized_boxes
from repro.evaluation.failures import Failure, Failures, find_failures
from repro.plotting import figure
from repro.text import csv_text

FILES = ("precision_recall.png", "confusion.png", "recall_by_size.png", "worst.png", "failures.csv")
_MARKER = ".uav-repro-eval"
_SIZE_EDGES = np.array([8, 12, 16, 24, 32, 48, 64, 96, 128, 256])
_COLUMNS, _SHOWN = 8, 16  # of each kind of failure, on the sheet
_CROP_SIDE = 160
_FEWEST_FOR_A_POINT = 5  # boxes of one class and size


def require_writable(folder: Path) -> None:
    """Refuse a folder in which the report would replace a file that is not from an earlier one."""
    if folder.exists() and not folder.is_dir():
        raise ReproError(f"{folder}: is a file; give --out a folder")
    for name in () if (folder / _MARKER).exists() else FILES:
        if (folder / name).exists():
            raise ReproError(f"{folder / name}: exists, and is not from an earlier `eval`; give --out another folder")


def write_failure_report(
    folder: Path, dataset: Dataset, detections: Sequence[Detections], threshold: float, result: Mapping[str, Any]
) -> None:
    """Write FILES into the folder. `result` is what `score` returned for these detections."""
    require_writable(folder)
    write_atomically(folder / _MARKER, "")
    for name in FILES:  # if this run is stopped, no picture of the last one may stand beside its own
        (folder / name).unlink(missing_ok=True)
    failures = find_failures(dataset, detections, threshold)
    curves, confusion, sizes, sheet, table = (folder / name for name in FILES)
    write_atomically(table, _table(failures, dataset.test).encode(errors="replace"))
    with figure(curves, 7.5, 5) as canvas:
        _plot_curves(canvas, failures, result)
    labels = [*sorted({label for pair in failures.confusion for label in pair} - {0}), 0]
    with figure(confusion, 4.4 + 0.6 * len(labels), 2.4 + 0.55 * len(labels)) as canvas:
        _plot_confusion(canvas.subplots(), failures, labels)
    with figure(sizes, 8.5, 4) as canvas:
        _plot_recall_by_size(canvas, failures)
    with figure(sheet, 15, 9.6) as canvas:
        _plot_worst(canvas, failures, dataset.test)


def _table(failures: Failures, samples: Sequence[Sample]) -> str:
    rows: list[Sequence[object]] = [("kind", "image_id", "label", "score", "x", "y", "width", "height", "cause")]
    for kind, listed in (("miss", failures.misses), ("false alarm", failures.false_alarms)):
        for image, box, label, score, cause in listed:
            place = sized_boxes(box[None], 2)[0]
            rows.append((kind, samples[image].id, failures.classes[label - 1], round(score, 5), *place, cause))
    return csv_text(rows)


def _plot_curves(canvas: Figure, failures: Failures, result: Mapping[str, Any]) -> None:
    axes, lines, names = canvas.subplots(), [], []
    for name, curve in result["curves"].items():
        label = failures.classes.index(name) + 1
        recall, precision = [0, *curve["recall"]], curve["precision"][:1] + curve["precision"] or [0]
        lines += axes.plot(recall, precision, **_style(label), clip_on=False)
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        names.append(f" {name}: AP {result['metrics'][f'ap/{name}']:.1f}, {result['boxes'][name]:,} boxes")
        hits = failures.confusion[label, label]
        if detected := sum(count for (_, given), count in failures.confusion.items() if given == label):
            axes.plot(hits / result["boxes"][name], hits / detected, "o", **_style(label), clip_on=False)
    title = f"Precision and recall at IoU 0.5. Dots: at the score threshold, {failures.threshold:.2f}"
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(title, loc="left", pad=12)
    axes.grid(alpha=0.3)
    canvas.legend(lines, names, loc="outside right center", frameon=False)


def _plot_confusion(axes: Axes, failures: Failures, labels: list[int]) -> None:
    counts = np.array([[failures.confusion[labelled, detected] for detected in labels] for labelled in labels])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    shares[-1] = counts[-1] / np.maximum(counts.sum(0), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    names = [failures.classes[label - 1] for label in labels[:-1]]
    axes.set_xticks(range(len(labels)), [*names, "nothing\n(missed)"], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), [*names, "nothing\n(false alarm)"])
    title = f"Boxes at IoU 0.5 and scores above {failures.threshold:.2f},\nshaded by share of the row"
    axes.set(xlabel="detected as", ylabel="labelled as", title=f"{title} (last row: of the column)")


def _plot_recall_by_size(canvas: Figure, failures: Failures) -> None:
    labels, sizes, found = np.transpose(failures.objects)
    bins = np.searchsorted(_SIZE_EDGES, sizes, "right")
    names = [f"< {_SIZE_EDGES[0]}", *(f"{low}-{high}" for low, high in pairwise(_SIZE_EDGES)), f"{_SIZE_EDGES[-1]}+"]
    shown = range(bins.min(), bins.max() + 1)

    def recalls(chosen: np.ndarray, fewest: int = _FEWEST_FOR_A_POINT) -> list[float]:
        parts = [found[chosen & (bins == number)] for number in shown]
        return [100 * part.mean() if len(part) >= fewest else np.nan for part in parts]

    axes, present = canvas.subplots(), np.unique(labels).astype(int).tolist()
    handles: list[Any] = [axes.bar(shown, recalls(labels > 0, fewest=1), color="0.8")]
    if len(present) > 1:
        handles += [axes.plot(shown, recalls(labels == n), marker="o", **_style(n), clip_on=False)[0] for n in present]
        legend = [" all classes", *(f" {failures.classes[label - 1]}" for label in present)]
        canvas.legend(handles, legend, loc="outside right center", frameon=False)
    axes.set_xticks(shown, [f"{names[n]}\n{int(found[bins == n].sum()):,} of {(bins == n).sum():,}" for n in shown])
    axes.tick_params("x", labelsize=8)
    axes.set(
        xlabel="size in pixels (square root of the box's area), and boxes found", ylabel="recall, %", ylim=(0, 100)
    )
    axes.set_title(f"Recall at IoU 0.5 and scores above {failures.threshold:.2f}", loc="left", pad=12)


def _plot_worst(canvas: Figure, failures: Failures, samples: Sequence[Sample]) -> None:
    kinds = (
        (failures.misses, "misses", "Orange: the missed box"),
        (failures.false_alarms, "false alarms", "Orange: the detection"),
    )
    for panel, (listed, kind, key) in zip(canvas.subfigures(2, squeeze=False).ravel(), kinds, strict=True):
        worst = _varied(listed)
        panel.suptitle(f"The worst {len(worst)} of {len(listed):,} {kind}. {key}. Green: labelled boxes", weight="bold")
        cells = panel.subplots(_SHOWN // _COLUMNS, _COLUMNS).ravel()
        for axes in cells:
            axes.set_axis_off()
        for image in {failure.image for failure in worst}:
            pixels = samples[image].read()
            for axes, failure in zip(cells, worst, strict=False):
                if failure.image == image:
                    _show_crop(axes, pixels, samples[image], failure.box)
                    score = f" {failure.score:.2f}" if listed is failures.false_alarms else ""
                    lines = (
                        failures.classes[failure.label - 1][:20] + score,
                        failure.cause[:26],
                        samples[image].id[-26:],
                    )
                    axes.set_title("\n".join(lines), fontsize=8)


def _varied(failures: list[Failure]) -> list[Failure]:
    """Return the worst failures, with no more than two of one image while there are others."""
    seen: Counter[int] = Counter()
    turns = []
    for failure in failures:
        turns.append(seen[failure.image] // 2)
        seen[failure.image] += 1
    return [failures[index] for index in sorted(np.argsort(turns, kind="stable")[:_SHOWN])]


def _show_crop(axes: Axes, pixels: np.ndarray, sample: Sample, box: np.ndarray) -> None:
    """Show a box with its surroundings, in the image's own coordinates."""
    side = max(2.5 * float((box[2:] - box[:2]).max()), 48)
    left, top = ((box[:2] + box[2:] - side) / 2).tolist()
    x, y = (int(np.clip(start, 0, length - 1)) for start, length in zip((left, top), sample.size, strict=True))
    crop = pixels[y : max(round(top + side), y + 1), x : max(round(left + side), x + 1)]
    extent = (x, x + crop.shape[1], y + crop.shape[0], y)
    size = [max(round(length * _CROP_SIDE / side), 1) for length in crop.shape[1::-1]]
    axes.imshow(cv2.resize(crop, size, interpolation=cv2.INTER_AREA)[..., ::-1], extent=extent)
    in_crop = ((sample.boxes[:, 2:] > (left, top)) & (sample.boxes[:, :2] < (left + side, top + side))).all(1)
    for each, colour, width in (*((other, "lime", 0.8) for other in sample.boxes[in_crop]), (box, "darkorange", 1.6)):
        axes.add_patch(Rectangle(tuple(each[:2]), *each[2:] - each[:2], fill=False, color=colour, linewidth=width))
    axes.set(xlim=(left, left + side), ylim=(top + side, top))


def _style(label: int) -> dict[str, Any]:
    """Return a class's look, which is the same in every picture."""
    return {"color": f"C{(label - 1) % 10}", "linestyle": ("-", "--", ":")[(label - 1) // 10 % 3]}
