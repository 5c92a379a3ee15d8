"""The table of layers, and the lines on inputs, outputs and weights, that the command prints."""

from collections.abc import Iterable, Sequence

from converters.layers.registry import Shape
from converters.net import Net


def layer_table(net: Net) -> str:
    rows, counted = [["layer", "type", "output", "parameters", "FLOPs"]], set()
    for node in net.nodes:
        own = [blob for blob in node.blobs if blob not in counted]
        counted.update(own)
        numbers = (sum(blob.numel() for blob in own), node.translation.flops)
        shapes = ", ".join(map(shape_text, node.shapes))
        rows.append([printable(node.name), node.type, shapes, *(f"{n:,}" if n else "" for n in numbers)])
    totals = (sum(blob.numel() for blob in counted), net.flops)
    rows.append(["total", "", "", *(f"{n:,}" for n in totals)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths, strict=True)).rstrip()
        for row in rows
    )


def blob_lines(net: Net, outputs: Sequence[str]) -> list[str]:
    shapes = {top: shape for node in net.nodes for top, shape in zip(node.tops, node.shapes, strict=True)}
    inputs = net.graph.subgraph(outputs).inputs
    lines = [f"Inputs: {_blobs(inputs.items())}", f"Outputs: {_blobs((name, shapes[name]) for name in outputs)}"]
    if net.assumed:
        lines.append(
            f"Assumed, since the data cannot be read: {_blobs(net.assumed.items())}; --input-shape sets another"
        )
    return lines


def weight_lines(net: Net) -> list[str]:
    report = net.report
    groups = {
        "subsampled from the file's larger layers": report.subsampled,
        "left at their filler": report.left_at_filler,
        "unused, since the net lacks them": report.unused,
    }
    lines = [f"  {title}: {', '.join(map(printable, names))}" for title, names in groups.items() if names]
    return [f"Weights: {len(report.loaded)} of {len(net.params)} layers loaded", *lines]


def _blobs(shapes: Iterable[tuple[str, Shape]]) -> str:
    return ", ".join(f"{printable(name)} {shape_text(shape)}" for name, shape in shapes)


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def printable(name: str) -> str:
    return name if name and name.isprintable() else ascii(name)
