"""The names that layers have in the written model.py, and so in the safetensors files that are saved from it."""

import keyword
import re
from collections.abc import Iterable, Sequence

from torch import nn

from converters.errors import CaffeError
from converters.formats import Weights
from converters.graph import Node


class Identifiers:
    """Gives each name a distinct identifier that is as near to it as Python allows."""

    def __init__(self, reserved: Iterable[str], prefix: str) -> None:
        self.taken, self.prefix, self.repeats = {*reserved, *keyword.kwlist}, prefix, dict[str, int]()

    def new(self, name: str) -> str:
        stem = re.sub("[^0-9A-Za-z_]+", "_", name).strip("_")
        stem = identifier = stem if stem[:1].isalpha() else f"{self.prefix}_{stem}".rstrip("_")
        while identifier in self.taken:
            self.repeats[stem] = self.repeats.get(stem, 1) + 1
            identifier = f"{stem}_{self.repeats[stem]}"
        self.taken.add(identifier)
        return identifier


def attribute_names(nodes: Sequence[Node]) -> dict[Node, str]:
    names = Identifiers(dir(nn.Module()), "layer")
    return {node: names.new(node.name) for node in nodes if node.module is not None}


def by_layer_name(nodes: Sequence[Node], weights: Weights, origin: str) -> Weights:
    """Give the blobs of a state_dict their layers' names and order. Other weights have both already."""
    if not any(blob and blob.key for blobs in weights.values() for blob in blobs):
        return weights
    owners, renamed = {attribute: node for node, attribute in attribute_names(nodes).items()}, {}
    for attribute, blobs in weights.items():
        node = owners.get(attribute)
        if node is None or node.module is None:
            renamed[attribute] = blobs
            continue
        by_key = {blob.key: blob for blob in blobs if blob}
        renamed[node.name] = [by_key.pop(key, None) for key in node.module.state_dict()]
        if by_key:
            raise CaffeError(f"{origin}: layer {node.name!r} has no blob {min(by_key)!r}; was model.py changed?")
    return renamed
