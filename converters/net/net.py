"""`Net`: a prototxt as a torch module."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from converters.data.dummy import dummy_tops
from converters.errors import CaffeError, nearest
from converters.files import PathLike
from converters.formats.prototxt import read_net
from converters.formats.schema import Message
from converters.formats.upgrade import upgrade_net
from converters.formats.weights import SavedLayer, Weights, read_weights, write_weights
from converters.graph.build import net_state, translate_net
from converters.graph.execution import needed_for, run_nodes
from converters.graph.liveness import require_room
from converters.graph.node import Node
from converters.layers.registry import Shape
from converters.net.assumptions import Fitted, translate_assuming
from converters.net.parameters import (
    WeightReport,
    adopt,
    allocate,
    check_weights,
    fill_blob,
    load_weights,
    share_by_name,
)

if TYPE_CHECKING:
    from converters.data.feeds import Feed

Inputs: TypeAlias = Mapping[str, Tensor | np.ndarray]


class Net(nn.Module):
    """Call it with tensors by blob name; it returns the output blobs by name.

    `input_shapes` gives or overrides the shapes of inputs. Where a data layer's source is absent and no shape is given,
    `assumed` holds one that suits the weights, until the first call shows the true one. `definition` is a NetParameter
    to use in place of the file's content; `path` then only names the net in messages and anchors the paths in it.
    """

    def __init__(
        self,
        path: PathLike,
        weights: PathLike | None = None,
        phase: str = "TEST",
        stages: Iterable[str] = (),
        level: int = 0,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        definition: Message | None = None,
    ) -> None:
        super().__init__()
        if phase not in ("TRAIN", "TEST"):
            raise CaffeError(f"{path}: phase must be 'TRAIN' or 'TEST', not {phase!r}")
        self.path, self.phase = Path(path), phase
        self.definition = read_net(path) if definition is None else upgrade_net(definition, str(path))
        state = net_state(self.definition, phase, stages, level)
        self._translate = partial(translate_net, self.definition, self.path, state)
        self._given_shapes = dict(input_shapes or {})
        stored = {} if weights is None else read_weights(weights)
        self._install(self._fit(stored, str(weights)))
        self.batches_read = 0
        for node, index in allocate(self.nodes, self.definition.force_backward):
            if node.name not in stored or node.param_spec(index).name:
                fill_blob(node, index)
        self.report = WeightReport(left_at_filler=list(self.params))  # of the latest file
        self._loaded: set[str] = set()  # the layers that any file gave
        if weights is not None:
            self._load(stored, str(weights))
            if phase == "TEST" and (missing := self.report.left_at_filler):
                warnings.warn(f"{weights} has no weights for {missing}; they keep their fillers' values", stacklevel=2)
        for node in self.nodes:
            if node.module is not None:
                node.module.train(node.layer.phase == "TRAIN")
        self.training = phase == "TRAIN"

    def _fit(self, weights: Weights, origin: str) -> Fitted:
        return translate_assuming(self._translate, self.definition, self._given_shapes, weights, origin)

    def _install(self, fitted: Fitted) -> None:
        self.nodes, self.outputs, self.assumed = fitted
        self.layers = nn.ModuleList(node.module for node in self.nodes if node.module is not None)
        self.inputs: dict[str, Shape] = {
            top: shape
            for node in self.nodes
            if node.module is None
            for top, shape in zip(node.tops, node.shapes, strict=True)
        }
        self.loss_weights = {
            top: weight
            for node in self.nodes
            for top, weight in zip(node.tops, node.loss_weights, strict=True)
            if weight
        }

    def _refit(self, fitted: Fitted) -> None:
        """Go over to other input shapes. Blobs whose shape follows them are filled anew, unless a file gave them."""
        pairs = list(zip(fitted.nodes, self.nodes, strict=True))
        for node, earlier in pairs:
            old, new = ([tuple(blob.shape) for blob in each.blobs] for each in (earlier, node))
            cause = f"its loaded weights are {old}, and inputs of this size need {new}"
            node.layer.require(old == new or node.name not in self._loaded, cause)
        for node, earlier in pairs:
            adopt(node, earlier)
        self._install(fitted)

    def settle(self, inputs: Inputs) -> bool:
        """Replace assumed input shapes by those of real inputs, as the first call does. Tells whether it did."""
        if not self.assumed or set(inputs) != set(self.inputs):
            return False
        self._refit(Fitted(*self._translate({name: tuple(np.shape(x)) for name, x in inputs.items()}), {}))
        return True

    @property
    def params(self) -> dict[str, list[Tensor]]:
        """Each layer's blobs, in Caffe's order and meaning."""
        return {node.name: blobs for node in self.nodes if (blobs := node.blobs)}

    @property
    def flops(self) -> int:
        """Of one forward pass at the declared input size: two for each multiply-add."""
        return sum(node.translation.flops for node in self.nodes)

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    def load(self, weights: PathLike | Weights, origin: str = "weights") -> WeightReport:
        """Copy blobs from a caffemodel or HDF5 file by layer name; other layers keep their values."""
        if not isinstance(weights, dict):
            weights, origin = read_weights(weights), str(weights)
        if self.assumed:  # then another input size may suit these weights
            try:
                check_weights(self.nodes, weights, origin)
            except CaffeError:
                self._refit(self._fit(weights, origin))
        return self._load(weights, origin)

    def _load(self, weights: Weights, origin: str) -> WeightReport:
        self.report = load_weights(self.nodes, weights, origin)
        self._loaded.update(self.report.loaded)
        return self.report

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Net":
        """On the way to another device or type, torch gives each module its own copy of a shared statistic."""
        super()._apply(fn, recurse)
        share_by_name(self.nodes)
        return self

    def save(self, path: PathLike) -> None:
        """Write a caffemodel, or HDF5 where the name ends in .h5."""
        layers, owners, weighted = [], dict[int, tuple[Node, int]](), self.params
        for node in self.nodes:
            blobs = node.blobs
            if not blobs and node.name in weighted:
                continue  # Caffe would take it for the layer of that name with weights, and miss them
            borrowed = [i for i, blob in enumerate(blobs) if owners.setdefault(id(blob), (node, i)) != (node, i)]
            values = [blob.detach().float().cpu().numpy() for blob in blobs]
            layers.append(SavedLayer(node.name, node.type, values, frozenset(borrowed)))
        write_weights(path, self.definition.name, layers)

    def forward(self, /, *ordered: Tensor | np.ndarray, **inputs: Tensor | np.ndarray) -> dict[str, Tensor]:
        return self._run(self.gather_inputs(ordered, inputs), self.outputs)

    def gather_inputs(self, ordered: Sequence[Tensor | np.ndarray], named: Inputs) -> Inputs:
        """A call's inputs by name, or for want of any the data layers' next batch. They settle assumed shapes."""
        by_position = dict(zip(self.inputs, ordered, strict=False))
        if len(by_position) < len(ordered) or by_position.keys() & named.keys():
            raise CaffeError(f"{self.path}: give each of the inputs {list(self.inputs)} once")
        inputs: Inputs = {**by_position, **named}
        if not inputs:
            inputs = self.read_batch(self.batches_read)
            self.batches_read += 1
        self.settle(inputs)
        return inputs

    def run(self, inputs: Inputs, wanted: Sequence[str]) -> dict[str, Tensor]:
        """Any blobs by name, each as its last layer leaves it. Without inputs, the data layers read a batch."""
        return self._run(self.gather_inputs((), inputs), wanted)

    def _run(self, inputs: Inputs, wanted: Sequence[str]) -> dict[str, Tensor]:
        nodes, needed = self.part(wanted)
        return run_nodes(nodes, self.checked_inputs(inputs, needed), wanted)

    def part(self, wanted: Sequence[str]) -> tuple[list[Node], dict[str, Shape]]:
        """The nodes and inputs that these blobs need. For the net's own outputs, that is the whole net."""
        if list(wanted) == self.outputs:
            return self.nodes, self.inputs
        blobs = {top for node in self.nodes for top in node.tops}
        if unknown := [name for name in wanted if name not in blobs]:
            raise CaffeError(
                f"{self.path}: no blob is named {unknown[0]!r}; the nearest is {nearest(unknown[0], blobs)!r}"
            )
        nodes, inputs = needed_for(self.nodes, wanted)
        return nodes, {name: shape for name, shape in self.inputs.items() if name in inputs}

    def checked_inputs(self, inputs: Inputs, needed: Iterable[str] | None = None) -> dict[str, Tensor]:
        """The inputs as tensors of the net's type, on its device. All must be there, or else those `needed`."""
        inputs = {**dummy_tops(self._input_nodes, inputs), **inputs}
        if not set(self.inputs if needed is None else needed) <= set(inputs) <= set(self.inputs):
            raise CaffeError(f"{self.path}: the net's inputs are {list(self.inputs)}, not {list(inputs)}")
        like = next(self.parameters(), None)
        blobs = {}
        for name, value in inputs.items():
            tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
            # torch would take it for one image, and every later axis would be off by one.
            if tensor.ndim == 3 and len(self.inputs[name]) == 4 and name == next(iter(self.inputs)):
                raise CaffeError(f"{self.path}: {name!r} needs the axes (N, C, H, W), not {tuple(tensor.shape)}")
            blobs[name] = (
                tensor.to(like) if like is not None else tensor if tensor.is_floating_point() else tensor.float()
            )
        return blobs

    def read_batch(self, index: int, seed: int = 0) -> dict[str, Tensor]:
        """Batch number `index` of the data layers' own sources."""
        return {top: blob for tops, feed in self._feeds for top, blob in zip(tops, feed(index, seed), strict=False)}

    @property
    def _input_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.module is None]

    @cached_property
    def _feeds(self) -> list[tuple[list[str], "Feed"]]:
        from converters.data.feeds import open_feed

        require_room(self._input_nodes, self.inputs, items=1)
        return [(node.tops, open_feed(node.layer)) for node in self._input_nodes if node.type != "DummyData"]

    def loss(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """The objective: each weighted top's sum times its loss_weight. It is 0 for a net without losses."""
        return sum((outputs[top].sum() * weight for top, weight in self.loss_weights.items()), torch.zeros(()))

    def optimized(self) -> nn.Module:
        """The tuned inference path for the net's device and present weights. It is called like the net."""
        from converters.fast import optimize

        return optimize(self)
