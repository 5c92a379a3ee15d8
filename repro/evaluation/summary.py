"""A result of `score`, as `eval` shows it."""

import json
from typing import Any

from repro.data.dataset import Dataset
from repro.evaluation.intervals import interval


def as_json(result: dict[str, Any]) -> str:
    """With each figure's 95% interval, where there are resamples, in place of those."""
    intervals = {name: interval([values]) for name, values in result["resampled"].items() if values}
    return json.dumps({name: value for name, value in result.items() if name != "resampled"} | {"intervals": intervals})


def print_summary(dataset: Dataset, result: dict[str, Any]) -> None:
    metrics, kind = result["metrics"], " (generated)" * dataset.generated
    print(f"{dataset.name}{kind}: {result['images']:,} test images, protocol {result['protocol']}\n")
    print(f"{'class':<24}{'boxes':>8}{'AP 11-point':>14}{'AP all-point':>14}")
    for name, boxes in result["boxes"].items():
        if boxes:
            print(f"{name:<24}{boxes:>8,}{metrics[f'ap11/{name}']:>14.1f}{metrics[f'ap/{name}']:>14.1f}")
    print()
    titles = {"map11": "mAP 11-point", "map": "mAP", "map70": "mAP@0.7", "mae": "count MAE", "rmse": "count RMSE"}
    for name, resampled in result["resampled"].items():
        metric, _, subset = name.partition("/")
        bounds = "   95%: {:.1f} to {:.1f}".format(*interval([resampled])) if resampled else ""
        headline = "  <- the protocol's figure" * (name == result["headline"])
        print(f"{f'{titles[metric]} {subset}':<32}{metrics[name]:>7.2f}{bounds}{headline}")
