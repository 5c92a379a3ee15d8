"""`Net`: a prototxt as a torch module."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from converters.errors import CaffeError
from converters.files import PathLike
from converters.formats import Message, Weights, read_net, read_weights
from converters.graph import Graph, Node
from converters.graph.build import build_graph, net_state
from converters.graph.liveness import require_room
from converters.net import parameters
from converters.net.assumptions import assume_shapes
from converters.net.float32 import true_float32
from converters.net.inputs import Inputs, by_name, checked_tensors, require_inputs
from converters.net.weights import WeightReport, load_weights, match_weights, save_weights


class Net(nn.Module):
    """A Caffe net. Call it with tensors by blob name; it returns the output blobs by name.

    `phase`, `stages` and `level` select layers by their rules; the level defaults to the prototxt's own.
    `input_shapes` gives or overrides the shapes of inputs. Where a data layer's source is absent and no shape is given,
    `assumed` holds a guess that suits the weights, until `bind` fixes the true shapes. `definition` is a net as
    `read_net` returns it, to use in place of the file; `path` then only names the net and anchors the paths in it.
    """

    def __init__(
        self,
        path: PathLike,
        weights: PathLike | None = None,
        phase: str = "TEST",
        stages: Iterable[str] = (),
        level: int | None = None,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        definition: Message | None = None,
    ) -> None:
        super().__init__()
        if phase not in ("TRAIN", "TEST"):
            raise CaffeError(f"{path}: phase must be 'TRAIN' or 'TEST', not {phase!r}")
        self.path, self.phase, self.training = Path(path), phase, phase == "TRAIN"
        self.definition = read_net(path) if definition is None else copy.deepcopy(definition)
        self._build = partial(build_graph, self.definition, self.path, net_state(self.definition, phase, stages, level))
        self._assume = partial(assume_shapes, self._build, self.definition, dict(input_shapes or {}))
        self._lock = threading.Lock()  # for `bind` and the count of batches
        self._loaded: set[str] = set()  # the layers that any file gave
        self.batches_read = 0
        stored = {} if weights is None else read_weights(weights)
        self._set_graph(self._assume(stored, str(weights)))
        for node, index in parameters.allocate(self.nodes, self.definition.force_backward):
            if node.name not in stored or node.param_spec(index).name:
                parameters.fill_blob(node, index)
        self.report = WeightReport(left_at_filler=list(self.params))  # of the latest file
        if weights is not None:
            missing = self.load(stored, str(weights)).left_at_filler
            if phase == "TEST" and missing:
                warnings.warn(f"{weights} has no weights for {missing}; they keep their fillers' values", stacklevel=2)
        if self.assumed:  # as torch's lazy modules do
            self.register_forward_pre_hook(_bind_before_call, with_kwargs=True)

    @property
    def params(self) -> dict[str, list[Tensor]]:
        """Each layer's blobs, in Caffe's order and meaning."""
        return {node.name: blobs for node in self.nodes if (blobs := node.blobs)}

    @property
    def flops(self) -> int:
        """The operations of one forward pass at the declared input size: two for each multiply-add."""
        return sum(node.translation.flops for node in self.nodes)

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    def bind(self, inputs: Inputs) -> None:
        """Fix the assumed input shapes to those of these inputs, once. A net without assumed shapes stays as it is.

        Blobs whose shape changes are filled anew, and it is an error if a file gave them.
        """
        with self._lock:
            if self.graph.assumed:
                require_inputs(self.graph, inputs, self.graph.inputs)
                self._set_graph(self._build({name: np.shape(x) for name, x in inputs.items()}), self.nodes)

    def _set_graph(self, graph: Graph, previous: Sequence[Node] = ()) -> None:
        if previous:
            parameters.move_blobs(previous, graph.nodes, fixed=self._loaded)
        self.layers = nn.ModuleList(node.module for node in graph.nodes if node.module is not None)
        self.graph, self.nodes = graph, graph.nodes
        self.inputs, self.outputs, self.assumed = dict(graph.inputs), list(graph.outputs), dict(graph.assumed)
        tops = (pair for node in graph.nodes for pair in zip(node.tops, node.loss_weights, strict=True))
        self.loss_weights = {top: weight for top, weight in tops if weight}

    def load(self, weights: PathLike | Weights, origin: str = "weights") -> WeightReport:
        """Copy blobs from a caffemodel, HDF5 or safetensors file by layer name; other layers keep their values."""
        if not isinstance(weights, dict):
            weights, origin = read_weights(weights), str(weights)
        if self.assumed:
            try:
                match_weights(self.nodes, weights, origin)
            except CaffeError:  # another input size may suit these weights
                self._set_graph(self._assume(weights, origin), self.nodes)
        self.report = load_weights(self.nodes, weights, origin)
        self._loaded.update(self.report.loaded)
        return self.report

    def refill(self, seed: int) -> None:
        """Draw the fillers' values again, so that a layer of one name and shape starts the same in every net."""
        parameters.fill_by_name(self.nodes, seed)

    def save(self, path: PathLike) -> None:
        """Write a caffemodel, or HDF5 where the name ends in .h5."""
        save_weights(self.nodes, self.definition.name, path)

    def forward(self, /, *ordered: Tensor | np.ndarray, **named: Tensor | np.ndarray) -> dict[str, Tensor]:
        with true_float32(self.device):
            return self.graph.program.run(self.checked_inputs(self.gather_inputs(ordered, named)))

    def run(self, inputs: Inputs, wanted: Sequence[str]) -> dict[str, Tensor]:
        """Compute any blobs by name, each as its last layer leaves it. It needs only the inputs they depend on."""
        inputs = self.gather_inputs((), inputs)
        if inputs.keys() == self.graph.inputs.keys():
            self.bind(inputs)
        graph = self.graph.subgraph(wanted)
        with true_float32(self.device):
            return graph.program.run(self.checked_inputs(inputs, graph.inputs))

    def gather_inputs(self, ordered: Sequence[Tensor | np.ndarray], named: Inputs) -> Inputs:
        """A call's inputs by name. A call without any gets the data layers' next batch."""
        if inputs := by_name(self.graph, ordered, named):
            return inputs
        with self._lock:
            batch = self.read_batch(self.batches_read)
            self.batches_read += 1
        return batch

    def checked_inputs(self, inputs: Inputs, needed: Iterable[str] | None = None) -> dict[str, Tensor]:
        """The inputs as tensors of the net's type, on its device. By default all of the net's inputs are `needed`."""
        require_inputs(self.graph, inputs, self.graph.inputs if needed is None else needed)
        return checked_tensors(self.graph, inputs, like=next(self.parameters(), None))

    def read_batch(self, index: int, seed: int = 0) -> dict[str, Tensor]:
        """Read batch number `index` from the data layers' own sources."""
        return {top: blob for tops, feed in self._feeds for top, blob in zip(tops, feed(index, seed), strict=False)}

    @cached_property
    def _feeds(self) -> list[tuple[Sequence[str], Callable[[int, int], Sequence[Tensor]]]]:
        from converters.data.feeds import open_feed  # most nets need neither OpenCV nor LMDB

        require_room(self.graph.sources, self.inputs, items=1)
        return [(node.tops, open_feed(node.layer)) for node in self.graph.sources if node.type != "DummyData"]

    def loss(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """The objective: each weighted top's sum times its loss_weight. It is 0 for a net without losses."""
        return sum((outputs[top].sum() * weight for top, weight in self.loss_weights.items()), torch.zeros(()))

    def optimized(self) -> nn.Module:
        """The tuned inference path for the net's device and present weights. It is called like the net."""
        from converters.fast import optimize

        return optimize(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Net":
        super()._apply(fn, recurse)
        parameters.tie_shared_blobs(self.nodes)  # `to` gives each module its own copy of a shared buffer
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves out the lock and the open data sources, and gets its own."""
        return {name: value for name, value in super().__getstate__().items() if name not in ("_lock", "_feeds")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.Lock()})


def _bind_before_call(net: Net, ordered: Sequence[Tensor | np.ndarray], named: Inputs) -> None:
    if inputs := by_name(net.graph, ordered, named):
        net.bind(inputs)
