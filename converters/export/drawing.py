"""A net as a diagram, laid out by Graphviz."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pygraphviz

from converters.errors import CaffeError
from converters.graph import Graph, Node
from converters.layers.registry import Shape

FORMATS = (".svg", ".png", ".pdf")
_BLOB, _WEIGHTED, _PLAIN, _JOINING = "#ffffff", "#cfe2f7", "#eeeeee", "#fde3c0"


def draw(graph: Graph, path: Path, start: Sequence[str] = ()) -> None:
    """Draw a box for each layer, and an arrow with its shape for each blob. The drawing begins at the `start` blobs.

    A layer that runs in place, as most activations do, shares the box of the layer before it.
    """
    if path.suffix.lower() not in FORMATS:
        raise CaffeError(f"{path.name}: a drawing's name must end in one of {', '.join(FORMATS)}")
    boxes: list[tuple[list[str], str]] = []  # lines of text, and a colour
    arrows: list[tuple[int, int, Shape]] = []
    sources: dict[str, tuple[int, Shape]] = {}  # the box that each blob comes from, and its shape
    shapes = {top: shape for node in graph.nodes for top, shape in zip(node.tops, node.shapes, strict=True)}

    def add_box(lines: list[str], colour: str, bottoms: Sequence[str]) -> int:
        for name in bottoms:
            if name not in sources:
                sources[name] = (add_box([name], _BLOB, ()), shapes[name])
        arrows.extend((sources[name][0], len(boxes), sources[name][1]) for name in bottoms)
        boxes.append((lines, colour))
        return len(boxes) - 1

    for node in _between(graph, start):
        if len(node.tops) == 1 and node.tops == node.bottoms and node.tops[0] in sources:
            box = sources[node.tops[0]][0]
            boxes[box][0][2:] = [" + ".join([*boxes[box][0][2:], _describe(node)])]
        else:
            colour = _WEIGHTED if node.blobs else _JOINING if len(node.bottoms) > 1 else _PLAIN
            box = add_box([node.name, _describe(node)], colour, node.bottoms)
        sources.update((top, (box, shape)) for top, shape in zip(node.tops, node.shapes, strict=True))
    for name in graph.outputs:
        add_box([name], _BLOB, [name])

    diagram = pygraphviz.AGraph(directed=True, strict=False, ranksep=0.25, nodesep=0.3)
    diagram.node_attr.update(shape="box", fontname="Helvetica", fontsize=10, height=0.3, margin="0.12,0.05")
    diagram.edge_attr.update(fontname="Helvetica", fontsize=8, fontcolor="#555555", arrowsize=0.6)
    for index, (lines, colour) in enumerate(boxes):
        style = "filled,rounded" if colour == _BLOB else "filled"
        diagram.add_node(index, label="".join(map(_label_line, lines)), fillcolor=colour, style=style)
    for tail, head, shape in arrows:
        diagram.add_edge(tail, head, label=" " + "x".join(map(str, shape)))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Graphviz's remarks on absent fonts
        path.write_bytes(diagram.draw(format=path.suffix.lower()[1:], prog="dot"))


def _between(graph: Graph, start: Sequence[str]) -> list[Node]:
    """The layers that the outputs need, given the `start` blobs. Inputs are drawn as blobs, not as layers."""
    if not start:
        return [node for node in graph.nodes if node.module is not None]
    graph.subgraph(start)  # refuses an unknown name
    nodes, missing = [], set(graph.outputs) - set(start)
    for node in reversed(graph.nodes):
        if missing.intersection(node.tops) and node.module is not None:
            nodes.append(node)
            missing = (missing - set(node.tops) | set(node.bottoms)) - set(start)
    return nodes[::-1]


def _describe(node: Node) -> str:
    """The layer's type, with the settings that matter most."""
    proto, module = node.layer.proto, node.module
    words = [proto.python_param.layer or node.type]
    if node.type == "Eltwise":
        words.append(proto.eltwise_param.EltwiseOp.Name(proto.eltwise_param.operation))
    if proto.HasField("pooling_param"):
        words += ["global"] * proto.pooling_param.global_pooling
        words.append(proto.pooling_param.PoolMethod.Name(proto.pooling_param.pool))
    if kernel := getattr(module, "kernel_size", None) or getattr(module, "kernel", None):
        words.append("x".join(map(str, kernel if isinstance(kernel, tuple) else [kernel] * (len(node.shapes[0]) - 2))))
        for name in ("stride", "dilation", "groups"):
            value = getattr(module, name, 1)
            sizes = value if isinstance(value, tuple) else (value,)
            if max(sizes) > 1:
                words[-1] += f", {name} {'x'.join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))}"
    return " ".join(words)


def _label_line(text: str) -> str:
    """One centred line. Graphviz would read backslashes and ampersands in a name as markup."""
    text = text if text.isprintable() else ascii(text)
    return text[:200].replace("\\", "\\\\").replace("&", "&amp;") + "\\n"
