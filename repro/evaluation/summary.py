"""A result of `score`, as `eval` shows it."""

import json
from typing import Any

from repro.data.dataset import Dataset
from repro.evaluation.intervals import intervals
from repro.evaluation.subsets import RARE_BOXES, RARE_SHARE, SIZE_ATTRIBUTE, SIZE_LIMITS

_TITLES = {
    "map11": "mAP 11-point",
    "map": "mAP",
    "map70": "mAP@0.7",
    "map11_frequent": "mAP 11-point, without rare classes",
    "map_frequent": "mAP, without rare classes",
    "map70_frequent": "mAP@0.7, without rare classes",
    "toolkit_ap": "toolkit's AP@0.5:0.95",
    "toolkit_ap50": "toolkit's AP@0.5",
    "toolkit_ap75": "toolkit's AP@0.75",
    "mae": "count MAE",
    "rmse": "count RMSE",
}


def as_json(result: dict[str, Any]) -> str:
    """Return the result as JSON, with intervals in place of the resamples."""
    shown = {name: value for name, value in result.items() if name != "resampled"}
    return json.dumps(shown | {"intervals": intervals(result)})


def main_ap(result: dict[str, Any]) -> str:
    """Return the name of the result's headline, or of its mAP where the headline is a count error."""
    return "map" if result["headline"] == "mae" else str(result["headline"])


def headline(dataset: Dataset, result: dict[str, Any]) -> str:
    """Return the result's main AP and its count error, as one line."""
    names = [name for name in (main_ap(result), "mae") if name in result["metrics"]]
    figures = "; ".join(f"{_TITLES[name]} {result['metrics'][name]:.2f}" for name in names)
    return f"{'generated scenes' if dataset.generated else dataset.name}, {extent(result, 'test image')}: {figures}"


def print_summary(dataset: Dataset, result: dict[str, Any]) -> None:
    metrics, bounds, rare = result["metrics"], intervals(result), result["rare_classes"]

    def line(title: str, name: str) -> str:
        within = "   95%: {:.1f} to {:.1f}".format(*bounds[name]) if name in bounds else ""
        return f"{title:<38}{metrics[name]:>7.2f}{within}" + "  <- the headline" * (name == result["headline"])

    kind = " (generated)" * dataset.generated
    print(f"{dataset.name}{kind}: {extent(result, 'test image')}, protocol {result['protocol']}\n")
    print(f"{'class':<24}{'boxes':>8}{'AP 11-point':>14}{'AP all-point':>14}")
    for name, boxes in result["boxes"].items():
        if boxes:
            figures = f"{metrics[f'ap11/{name}']:>14.1f}{metrics[f'ap/{name}']:>14.1f}"
            print(f"{name:<24}{boxes:>8,}{figures}" + "  rare" * (name in rare))
    if rare:
        print(f"rare: fewer than {RARE_BOXES} boxes, and less than {RARE_SHARE:.0%} of the commonest class's")
    print()
    for name, title in _TITLES.items():
        if name in metrics and (rare or not name.endswith("_frequent")):
            print(line(title, name))
    for subset, facts in result["subsets"].items():
        classes = (f"{name} {facts['ap'][name]:.1f} ({boxes:,})" for name, boxes in facts["boxes"].items())
        print(f"\n{subset}: {extent(facts, 'image')}; AP (boxes): {', '.join(classes) or 'no boxes'}")
        over = f" over {', '.join(facts['classes'])}" * (len(result["boxes"]) > 1)
        for metric in ("map", "map70"):
            if f"{metric}/{subset}" in metrics:
                print(line(f"  {_TITLES[metric]}{over} ", f"{metric}/{subset}"))
    print(
        "\n{}: small is under {} pixels (the root of a box's area), large from {}.".format(SIZE_ATTRIBUTE, *SIZE_LIMITS)
    )
    if result["sequences"] == 1:
        print("One sequence cannot show how figures vary from one to the next, so there are no intervals.")
    elif bounds and result["sequences"] == result["images"] and not dataset.generated:
        print("The intervals take the images as independent. If they come from videos, see docs/datasets.md#sequences.")


def extent(facts: dict[str, Any], noun: str) -> str:
    """Say how many images, and how many sequences, stand behind a result or one of its subsets."""
    images, sequences = facts["images"], facts["sequences"]
    within = f" in {sequences:,} sequence{'s' * (sequences > 1)}" if sequences < images else ""
    return f"{images:,} {noun}{'s' * (images > 1)}{within}"
