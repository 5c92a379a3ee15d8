"""The two plots of a section: the differences between its rows, and their precision-recall and loss curves."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from repro.plotting import figure
from repro.tables.columns import metric_name
from repro.tables.comparison import Finding, findings, paired_scores
from repro.tables.notes import resamples_images
from repro.tables.records import Section
from repro.tables.table import Table
from repro.tables.variance import figures

_MOST_CLASSES = 6


def _title(table: Table, section: Section) -> str:
    conditions = section.conditions
    return f"{table.name}: ours on {conditions.subject}, {conditions.profile} profile{conditions.variant}"


def plot_rows(table: Table, section: Section, path: Path) -> None:
    """Plot each row's figure and, below that, each claim's difference beside the gain that the paper reports."""
    found = [finding for finding in findings(section, table) if finding.difference]
    heights = [0.3 * len(table.rows), 0.55 * len(found)][: 1 + bool(found)]
    with figure(path, 8.5, sum(heights) + (2.0 if found else 1.1)) as canvas:
        canvas.suptitle(_title(table, section))
        panels = canvas.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _draw_rows(panels[0], table, section)
        if found:
            _draw_claims(panels[1], table, section, found)
            handles = dict(zip(*panels[1].get_legend_handles_labels()[::-1], strict=True))
            canvas.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)


def _draw_rows(axes: Axes, table: Table, section: Section) -> None:
    metric = section.metric(table)
    for place, row in enumerate(table.rows):
        if scores := section.scores(row, metric):
            values = figures(scores, metric).mean(0)
            axes.plot(values, [place] * len(values), "o", color="C0", alpha=0.75)
    over_folds = ", averaged over the folds" * (section.conditions.folds > 1)
    _label(axes, [row.label for row in table.rows], f"{metric_name(table, metric)}: one dot for each seed{over_folds}")


def _draw_claims(axes: Axes, table: Table, section: Section, found: list[Finding]) -> None:
    axes.axvline(0, color="0.4", linewidth=1)
    for place, (claim, _, metric, difference, *_) in enumerate(found):
        assert difference is not None
        ours, theirs = paired_scores(section, table.rows[claim.better], table.rows[claim.worse], metric)
        runs = (figures(ours, metric) - figures(theirs, metric)).ravel()
        if section.conditions.paired and len(runs) > 1:
            axes.plot(runs, [place + 0.22] * len(runs), "|", color="0.5", label="one pair of runs")
        interval = "ours, with its 95% interval" + " (too narrow)" * resamples_images(section)
        interval += " over the test data only" * (not difference.with_seeds)
        axes.errorbar(difference.value, place, xerr=difference.margin, fmt="o", color="C0", capsize=3, label=interval)
        if claim.least_gain is not None:
            axes.plot(claim.least_gain, place, "D", color="C3", label="the paper's gain", zorder=3)
    labels = [f"{textwrap.fill(each.text, 44)}\n({each.verdict})" for each in found]
    _label(axes, labels, f"difference in {metric_name(table, section.metric(table))}")


def _label(axes: Axes, rows: list[str], quantity: str) -> None:
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
    axes.margins(x=0.1)
    axes.grid(axis="y", color="0.92")


def plot_curves(table: Table, section: Section, path: Path) -> None:
    """Plot the precision-recall curves and the training loss of each row's first run."""
    rows = [row for row in table.rows if section.seeds(row.net)]
    classes = list(dict.fromkeys(name for row in rows for name in section.scores(row)[0][0]["curves"]))[:_MOST_CLASSES]
    with figure(path, max(2.6 * (len(classes) + 1), 7.5), 3.6) as canvas:
        canvas.suptitle(_title(table, section))
        *panels, losses = canvas.subplots(1, len(classes) + 1)
        for index, row in enumerate(rows):
            curves = section.scores(row)[0][0]["curves"]
            for axes, name in zip(panels, classes, strict=True):
                if name in curves:
                    axes.plot(curves[name]["recall"], curves[name]["precision"], color=f"C{index}", linewidth=1)
                axes.set(title=name, xlabel="recall at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
            losses.plot(*np.transpose(section.finished(row.net)[0]["loss"]), f"C{index}", linewidth=1, label=row.label)
        panels[0].set(ylabel="precision")
        losses.set(title="training loss", xlabel="iteration", ylim=(0, None))
        canvas.legend(loc="outside lower center", ncols=3, frameon=False)
