"""The columns of one results table. The Markdown page, the CSV and the LaTeX are all written from them."""

from statistics import median
from typing import NamedTuple

from repro.tables.comparison import compare
from repro.tables.records import Section
from repro.tables.table import Row, Table
from repro.tables.variance import Difference, figures

_NAMES = {
    "map": "mAP",
    "map_frequent": "mAP without rare classes",
    "map11": "mAP 11-point",
    "map70": "AP@0.7",
    "vehicle": "AP, one class",
    "mae": "MAE",
    "rmse": "RMSE",
}


class Grid(NamedTuple):
    """The names of the columns, and for each row its figures and its difference from the baseline row."""

    header: list[str]
    rows: list[tuple[Row, list[float | None], Difference | None]]


def metric_name(table: Table, metric: str) -> str:
    if metric == "map" and not table.paper.by_class:
        return "AP@0.5"
    subset = metric.partition("/")[2]
    return _NAMES.get(metric) or subset.replace("simulated=", "simulated ").replace("=", ": ", metric.startswith("map"))


def mean_metric(section: Section, row: Row, metric: str) -> float | None:
    """Return the row's mean over folds and seeds."""
    scores = section.scores(row, metric)
    return float(figures(scores, metric).mean()) if scores else None


def grid(section: Section, table: Table) -> Grid:
    compared, classes = section.metric(table), list(section.first_scores(table)[0]["boxes"])
    if table.paper.by_class:
        metrics = [f"ap/{name}" for name in classes if len(classes) > 1] + ["map11", "map"]
        metrics += [compared] * (compared != "map" and len(classes) > 1)
    else:
        known = dict.fromkeys(name for score in section.first_scores(table) for name in score["metrics"])
        attributes = [*table.attributes, *["simulated"] * table.simulates]
        metrics = [name for each in attributes for name in known if name.startswith(f"{table.metric}/{each}=")]
        metrics += ["mae", "rmse", "map", "map70"]

    rows = []
    for index, row in enumerate(table.rows):
        records = section.finished(row.net)
        values = [mean_metric(section, row, metric) for metric in metrics]
        if records and len(records[0]["score"]["boxes"]) < len(classes):  # a one-class net has no comparable mAP
            values = [value if metric == "vehicle" else None for value, metric in zip(values, metrics, strict=True)]
        costs: list[float | None] = [None] * 4
        if records:
            # The median, since other work on the machine slows single measurements a lot.
            cost, ms = records[0]["cost"], median(record["cost"]["ms"] for record in records)
            costs = [cost["parameters"] / 1e6, cost["gflops"], ms, 1000 / ms]
        difference = None if index == table.baseline else compare(section, row, table.rows[table.baseline], compared)
        rows.append((row, [*values, *costs[: 3 + (compared == "vehicle")], len(section.seeds(row.net))], difference))
    costs_header = ["M params", "GFLOP", "ms", "FPS"][: 3 + (compared == "vehicle")]
    return Grid([*(metric_name(table, metric) for metric in metrics), *costs_header, "seeds"], rows)


def cells(header: list[str], values: list[float | None]) -> list[str]:
    """Format a row's figures, each with as many decimals as suit its column."""
    digits = {"M params": 2, "GFLOP": 2, "MAE": 2, "RMSE": 2, "FPS": 0, "seeds": 0}
    return ["" if x is None else f"{x:.{digits.get(name, 1)}f}" for name, x in zip(header, values, strict=True)]
