"""The columns of one results table. The Markdown page, the CSV and the LaTeX are all written from them."""

from statistics import fmean
from typing import NamedTuple

from repro.tables.comparison import Difference, compare
from repro.tables.records import Section
from repro.tables.table import Row, Table

_NAMES = {
    "map": "mAP",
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
    return _NAMES.get(metric) or metric.partition("/")[2].replace("=", ": ", metric.startswith("map"))


def mean_metric(section: Section, row: Row, metric: str) -> float | None:
    values = [score["metrics"].get(metric) for score in section.scores(row)]
    return fmean(values) if values and None not in values else None


def grid(section: Section, table: Table) -> Grid:
    scores = [score for row in table.rows for score in section.scores(row)]
    classes = max((list(score["boxes"]) for score in scores), key=len)
    if table.paper.by_class:
        metrics = [f"ap/{name}" for name in classes if len(classes) > 1] + ["map11", "map"]
        metrics += ["vehicle"] * (table.metric == "vehicle" and len(classes) > 1)
    else:
        prefixes = [f"{table.metric}/{attribute}=" for attribute in table.attributes]
        metrics = [name for prefix in prefixes for name in scores[0]["metrics"] if name.startswith(prefix)]
        metrics += ["mae", "rmse", "map", "map70"]

    rows = []
    for index, row in enumerate(table.rows):
        records = section.records.get(row.net, [])
        figures = [mean_metric(section, row, metric) for metric in metrics]
        if records and len(records[0]["score"]["boxes"]) < len(classes):  # a one-class net has no comparable mAP
            figures = [figure if metric == "vehicle" else None for figure, metric in zip(figures, metrics, strict=True)]
        costs: list[float | None] = [None] * 4
        if records:
            cost, ms = records[0]["cost"], fmean(record["cost"]["ms"] for record in records)
            costs = [cost["parameters"] / 1e6, cost["gflops"], ms, 1000 / ms]
        difference = (
            None if index == table.baseline else compare(section, row, table.rows[table.baseline], table.metric)
        )
        rows.append((row, [*figures, *costs[: 3 + (table.metric == "vehicle")], len(records)], difference))
    costs_header = ["M params", "GFLOP", "ms", "FPS"][: 3 + (table.metric == "vehicle")]
    return Grid([*(metric_name(table, metric) for metric in metrics), *costs_header, "seeds"], rows)


def cells(header: list[str], figures: list[float | None]) -> list[str]:
    """Format a row's figures, each with as many decimals as suit its column."""
    digits = {"M params": 2, "GFLOP": 2, "MAE": 2, "RMSE": 2, "FPS": 0, "seeds": 0}
    return ["" if x is None else f"{x:.{digits.get(name, 1)}f}" for name, x in zip(header, figures, strict=True)]
