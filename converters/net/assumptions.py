"""Guessing the input shapes of data layers whose source is not at hand.

Only the shapes of weights depend on them: the layers themselves take any size that Caffe's reshape allows.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from converters.errors import CaffeError, ShapeNeeded, TooLarge
from converters.formats import Message, Weights
from converters.graph import Graph
from converters.layers.registry import Shape
from converters.net.weights import match_weights

Build = Callable[[Mapping[str, Sequence[int]]], Graph]

_USUAL_SIZES = (224, 227, 32, 28, 64, 128, 256, 299, 300, 512)
_LARGEST_SIZE = 2048
_DECLARED_TYPES = ("Input", "DummyData", "MemoryData", "Parameter")  # their shapes are never guessed


def assume_shapes(
    build: Build, definition: Message, given: Mapping[str, Sequence[int]], weights: Weights, origin: str
) -> Graph:
    """Build the graph with the given shapes. Data tops whose shape is unknown get one that suits the weights."""
    fed = {
        top for layer in definition.layer if not layer.bottom and layer.type not in _DECLARED_TYPES for top in layer.top
    }

    def attempt(item: Shape) -> Graph:
        """Build with each unknown size taken from `item`, the shape of one example."""
        assumed: dict[str, Shape] = {}
        tried = set()
        while True:
            try:
                return replace(build({**given, **assumed}), assumed=assumed)
            except ShapeNeeded as need:
                shape = _completed(need.shape, item)
                if need.blob in given or need.blob not in fed or (need.blob, shape) in tried or not all(shape):
                    raise
                assumed[need.blob] = shape
                tried.add((need.blob, shape))

    try:
        return attempt((0, 0, 0))
    except ShapeNeeded as need:
        if all(need.shape):
            raise
        blob, declared = need.blob, need.shape
    errors = []
    items = _candidates(attempt, definition, weights, size_known=all(declared[2:]))
    for item in items:
        try:
            graph = attempt(item)
            match_weights(graph.nodes, weights, origin)
            return graph
        except CaffeError as error:
            errors.append(f"{error} (with {blob!r} taken as {_completed(declared, item)}; give it by --input-shape)")
    raise CaffeError(errors[0])


def _completed(declared: Shape, item: Shape) -> Shape:
    """The declared shape, with its zeros replaced from the shape of one example."""
    if all(declared):
        return declared
    if len(item) == 1:
        return (declared[0], *item)
    return (declared[0], *(size or guess for size, guess in zip(declared[1:], item, strict=True)))


def _candidates(
    attempt: Callable[[Shape], Graph], definition: Message, weights: Weights, size_known: bool
) -> Iterator[Shape]:
    """Shapes of one example to try: the usual sizes, then the smallest square that the stored weights allow."""
    first = next((layer for layer in definition.layer if layer.type in ("Convolution", "InnerProduct")), None)
    stored = weights.get(first.name, [None])[0] if first else None
    channels = [3, 1]
    if first and stored and first.type == "InnerProduct" and not size_known:
        yield (stored.values.size // max(first.inner_product_param.num_output, 1),)
    elif first and stored and first.type == "Convolution" and stored.values.ndim == 4:
        channels = [stored.values.shape[1] * first.convolution_param.group]
    # Without weights the choice only lasts until `Net.bind`, so small sizes come first.
    sizes = _USUAL_SIZES if weights else sorted(set(_USUAL_SIZES) - {28})
    for count in channels:
        yield from ((count, size, size) for size in sizes[: 1 if size_known else None])
    if not size_known:
        yield (channels[0], 360, 480)  # CamVid's frames, which SegNet's unpooling sizes are written for
    if weights and not size_known:
        size = 1 + bisect_left(
            range(1, _LARGEST_SIZE), True, key=lambda n: _large_enough(attempt, (channels[0], n, n), weights)
        )
        yield (channels[0], size, size)


def _large_enough(attempt: Callable[[Shape], Graph], item: Shape, weights: Weights) -> bool:
    try:
        nodes = attempt(item).nodes
    except CaffeError as error:
        return isinstance(error, TooLarge)
    return all(
        math.prod(blob.shape) >= stored.values.size
        for node in nodes
        for blob, stored in zip(node.blobs, weights.get(node.name, ()), strict=False)
        if stored is not None
    )
