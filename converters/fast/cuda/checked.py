"""On a GPU, a tuned path is compared with the plain net at first, and gives way to it if it disagrees or fails."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import torch
from torch import Tensor, nn

from converters.errors import first_line
from converters.fast.cuda.replay import REPEATS_BEFORE_CAPTURE
from converters.graph import Graph
from converters.net import Net, true_float32

Blobs: TypeAlias = Mapping[str, Tensor]

# The largest relative errors that pass. They are meant to catch a broken kernel, and never to be reached by rounding.
TOLERANCE = {torch.float32: 0.001, torch.bfloat16: 0.1}
GRADIENT_TOLERANCE = {torch.float32: 0.05, torch.bfloat16: 0.9}  # rounding also flips ReLUs and the mined negatives
_TRIALS = 3  # torch.compile warms a CUDA graph up in the first pass, records it in the second, and then replays it


class Disagreement(Exception):
    """A tuned path's result is not the plain net's."""


def with_continuous_blobs(graph: Graph) -> tuple[Graph, list[str]]:
    """Choose blobs to compare, and make outputs of them. Detections and the like can differ by rounding alone.

    They are the bottoms of the first layers that may rank or select values, and the outputs that need no such layer.
    """
    touched, wanted = set[str](), list(graph.outputs)
    for node in graph.nodes:
        selects = node.module is not None and (node.translation.discrete or not node.translation.static_shape)
        if selects:
            wanted += [name for name in node.bottoms if name not in touched]
        if selects or touched.intersection(node.bottoms):
            touched.update(node.tops)
    outputs = tuple(dict.fromkeys(wanted))
    return replace(graph, outputs=outputs), [name for name in outputs if name not in touched]


class _Checked(nn.Module):
    """Runs the tuned path until it first fails, and from then on the plain one."""

    def __init__(self, tuned: Callable[..., Blobs], dtype: torch.dtype) -> None:
        super().__init__()
        self.tuned: Callable[..., Blobs] | None = tuned
        self.dtype, self.calls = dtype, 0

    @property
    def gave_way(self) -> bool:
        return self.tuned is None

    def run_tuned(self, tuned: Callable[..., Blobs], inputs: Blobs) -> Blobs:
        raise NotImplementedError

    def run_plain(self, inputs: Blobs) -> Blobs:
        raise NotImplementedError

    def forward(self, /, **inputs: Tensor) -> Blobs:
        if (tuned := self.tuned) is None:
            return self.run_plain(inputs)
        try:
            outputs = self.run_tuned(tuned, inputs)
        except Exception as error:
            cause = _cause(error)
        else:
            self.calls += 1
            return outputs
        outputs = self.run_plain(inputs)  # a fault of the net or its inputs shows here, and the tuned path stays
        self.tuned = None
        warnings.warn(f"the GPU's tuned path {cause}; going on with the plain one, which is slower", stacklevel=2)
        return outputs


class CheckedInference(_Checked):
    """Checks the first frames, up to the first that a CUDA graph replays. `tuned` must run `with_continuous_blobs`."""

    def __init__(self, net: Net, tuned: Callable[[Blobs], Blobs], dtype: torch.dtype) -> None:
        super().__init__(tuned, dtype)
        # A copy keeps the weights that the tuned path has, and a recurrent layer's state apart from that path's.
        self.plain, self.compared = with_continuous_blobs(copy.deepcopy(net).graph)
        self.device = net.device

    def forward(self, /, **inputs: Tensor) -> Blobs:
        with true_float32(self.device):
            return super().forward(**inputs)

    def run_plain(self, inputs: Blobs) -> Blobs:
        return self.plain.program.run(inputs)

    def run_tuned(self, tuned: Callable[..., Blobs], inputs: Blobs) -> Blobs:
        if self.calls >= REPEATS_BEFORE_CAPTURE:
            return tuned(inputs)
        outputs, seed = tuned(inputs), _random_state(self.device)
        expected = self.run_plain(inputs)
        if torch.equal(seed, _random_state(self.device)):
            for name in self.compared:
                _compare(f"blob {name!r}", [outputs[name]], [expected[name]], TOLERANCE[self.dtype])
        return outputs


class CheckedTraining(_Checked):
    """Checks the loss and the gradient of the first batch, before the solver makes any update."""

    def __init__(self, net: Net, tuned: nn.Module, dtype: torch.dtype) -> None:
        super().__init__(tuned, dtype)
        self.net = net

    def run_plain(self, inputs: Blobs) -> Blobs:
        return self.net(**inputs)

    def run_tuned(self, tuned: Callable[..., Blobs], inputs: Blobs) -> Blobs:
        if not self.calls:
            self._check(tuned, inputs)
        return tuned(**inputs)

    def _check(self, tuned: Callable[..., Blobs], inputs: Blobs) -> None:
        try:
            expected_loss, expected_gradient, random = self._trial(self.net, inputs)
        except Exception as error:
            if not isinstance(error.__cause__ or error, torch.OutOfMemoryError):
                raise
            warnings.warn("the GPU's tuned path runs unchecked: the plain one does not fit in memory", stacklevel=2)
            return
        for _ in range(_TRIALS):
            loss, gradient, _ = self._trial(tuned, inputs)
            # Each path draws its own dropout masks, and then only a value that is not finite proves a fault.
            _compare("the loss", [loss], [expected_loss], torch.inf if random else TOLERANCE[self.dtype])
            limit = torch.inf if random else GRADIENT_TOLERANCE[self.dtype]
            _compare("the gradient", gradient, expected_gradient, limit)

    def _trial(self, model: Callable[..., Blobs], inputs: Blobs) -> tuple[Tensor, Sequence[Tensor], bool]:
        """Return the loss, the gradient and whether random numbers were drawn, and leave the net as it was."""
        weights, device = [weight for weight in self.net.parameters() if weight.requires_grad], self.net.device
        with _state_restored(self.net):
            seed = _random_state(device)
            loss = self.net.loss(model(**inputs))
            gradient = torch.autograd.grad(loss, weights, materialize_grads=True) if loss.requires_grad else ()
            return loss.detach(), gradient, not torch.equal(seed, _random_state(device))


@contextmanager
def _state_restored(net: Net) -> Iterator[None]:
    """Undo what a pass does to BatchNorm's statistics, to the state of recurrent layers and to the random numbers."""
    buffers = [(buffer, buffer.clone()) for buffer in net.buffers()]
    attributes = [(vars(layer), dict(vars(layer))) for layer in net.layers]
    try:
        with torch.random.fork_rng([net.device] if net.device.type == "cuda" else []):
            yield
    finally:
        for buffer, values in buffers:
            buffer.copy_(values)
        for present, before in attributes:
            present.update(before)


def _random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def _compare(subject: str, found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """Compare lists of tensors as two long vectors. Where the plain net's is not finite, nothing can be judged."""
    size = float(nn.utils.get_total_norm(expected))
    distance = float(nn.utils.get_total_norm([a.float() - b for a, b in zip(found, expected, strict=True)]))
    error = distance / max(size, 1e-6)
    if size < torch.inf and not error < tolerance:
        raise Disagreement(f"{subject} is off by {error:.1%}")


def _cause(error: BaseException) -> str:
    if isinstance(error, Disagreement):
        return f"disagrees with the plain one ({error})"
    error = error.__cause__ or error  # a program blames the first of the layers that were compiled together
    return f"failed ({first_line(getattr(error, 'inner_exception', error))})"
