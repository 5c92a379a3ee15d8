"""CUDA graphs, which launch a net's many short kernels at once. They suit only layers whose shapes are static."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Run: TypeAlias = Callable[..., Sequence[Tensor]]

REPEATS_BEFORE_CAPTURE = 3  # a size that comes once or twice is not worth a graph
_MOST_GRAPHS = 8  # each keeps its own activations
_MOST_SIZES_COUNTED = 1024


def capture_graph(run: Run, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Capture `run` as a CUDA graph. Returns the function that replays it, and the tensors that a replay writes."""
    with torch.cuda.device(inputs[0].device):
        # Libraries set up their workspaces at the first call on a stream, which a capture does not allow.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(*inputs)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = run(*inputs)
    return graph.replay, outputs


class Replayed:
    """Runs a function of tensors, and replays a CUDA graph of it for input sizes that recur."""

    def __init__(self, run: Run) -> None:
        self.run, self.lock = run, threading.Lock()
        self.seen: Counter[tuple[torch.Size, ...]] = Counter()
        self.graphs: dict[object, tuple[Sequence[Tensor], Callable[[], None], Sequence[Tensor]]] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(x.shape for x in inputs)
        with self.lock:
            if shapes not in self.graphs:
                if len(self.seen) > _MOST_SIZES_COUNTED:
                    self.seen.clear()
                self.seen[shapes] += 1
                if not inputs or self.seen[shapes] < REPEATS_BEFORE_CAPTURE or len(self.graphs) >= _MOST_GRAPHS:
                    return self.run(*inputs)
                with torch.inference_mode(False), torch.no_grad():
                    fixed = [x.clone() for x in inputs]
                    self.graphs[shapes] = (fixed, *capture_graph(self.run, fixed))
            buffers, replay, outputs = self.graphs[shapes]
            for buffer, x in zip(buffers, inputs, strict=True):
                buffer.copy_(x)
            replay()
            return [y.clone() for y in outputs]  # the next replay overwrites them
