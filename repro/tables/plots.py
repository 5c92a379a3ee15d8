"""The two plots of a section: the differences between its rows, and their precision-recall and loss curves."""

from pathlib import Path

import numpy as np

from repro.plotting import figure
from repro.tables.columns import grid, metric_name
from repro.tables.records import Section
from repro.tables.table import Table

_MOST_CLASSES = 6


def _title(table: Table, section: Section) -> str:
    conditions = section.conditions
    return f"{table.name}: ours on {conditions.subject}, {conditions.profile} profile{conditions.exact_note}"


def plot_rows(table: Table, section: Section, path: Path) -> None:
    metric, rows = metric_name(table, table.metric), grid(section, table).rows
    with figure(path, 8.5, 1.3 + 0.34 * len(rows)) as canvas:
        canvas.suptitle(_title(table, section))
        runs, changes = canvas.subplots(1, 2, sharey=True)
        changes.axvline(0, color="0.6", linewidth=1)
        for place, (row, _, difference) in enumerate(rows):
            values = [score["metrics"][table.metric] for score in section.scores(row)]
            runs.plot(values, [place] * len(values), "o", color="C0", alpha=0.75)
            if difference:
                changes.errorbar(difference.value, place, xerr=difference.margin, fmt="o", color="C1", capsize=3)
        changes.annotate(" baseline", (0, table.baseline), color="0.4", va="center")
        runs.set_yticks(range(len(rows)), [row.label for row in table.rows])
        runs.set(xlabel=f"{metric}, one dot a seed", ylim=(len(rows) - 0.5, -0.5))
        runs.margins(x=0.15)
        seeds = {difference.with_seeds for *_, difference in rows if difference} == {True}
        changes.set(xlabel=f"difference, with a 95% interval over images{' and seeds' if seeds else ' only'}")
        for axes in (runs, changes):
            axes.grid(axis="y", color="0.92")


def plot_curves(table: Table, section: Section, path: Path) -> None:
    """Plot the precision-recall curves and the training loss of each row's first seed."""
    rows = [row for row in table.rows if row.net in section.records]
    classes = list(dict.fromkeys(name for row in rows for name in section.scores(row)[0]["curves"]))[:_MOST_CLASSES]
    with figure(path, max(2.6 * (len(classes) + 1), 7.5), 3.6) as canvas:
        canvas.suptitle(_title(table, section))
        *panels, losses = canvas.subplots(1, len(classes) + 1)
        for index, row in enumerate(rows):
            curves = section.scores(row)[0]["curves"]
            for axes, name in zip(panels, classes, strict=True):
                if name in curves:
                    axes.plot(curves[name]["recall"], curves[name]["precision"], color=f"C{index}", linewidth=1)
                axes.set(title=name, xlabel="recall at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
            losses.plot(*np.transpose(section.records[row.net][0]["loss"]), f"C{index}", linewidth=1, label=row.label)
        panels[0].set(ylabel="precision")
        losses.set(title="training loss", xlabel="iteration", ylim=(0, None))
        canvas.legend(loc="outside lower center", ncols=3, frameon=False)
