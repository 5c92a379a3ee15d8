"""A solver's test nets, run as Caffe runs them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from converters import Net, Solver
from converters.formats import Message, pb
from repro.evaluation.average_precision import average_precision


@torch.no_grad()
def run_test_net(solver: Solver, definition: Message, index: int) -> Iterator[tuple[str, float]]:
    """Yield each output's name with its mean over test_iter batches, or with its mAP for eval_type "detection"."""
    param = solver.param
    state = param.test_state[index] if index < len(param.test_state) else pb.NetState()
    level = state.level if state.HasField("level") else None
    net = Net(solver.path, stages=state.stage, level=level, definition=definition).to(solver.net.device)
    trained = solver.net.params
    for name, blobs in net.params.items():
        for blob, values in zip(blobs, trained.get(name, ()), strict=False):
            blob.copy_(values)
    outputs = defaultdict(list)
    for _ in range(param.test_iter[index]):
        for name, blob in net().items():
            outputs[name].append(blob.cpu().numpy())
    for name, batches in outputs.items():
        if param.eval_type == "detection":
            yield name, _mean_average_precision(np.concatenate(batches, 2).reshape(-1, 5), param.ap_version)
        else:
            yield name, float(np.mean(batches))


def _mean_average_precision(rows: np.ndarray, version: str) -> float:
    counts, found = rows[rows[:, 0] < 0], rows[rows[:, 0] >= 0]
    found = found[np.argsort(-found[:, 2], kind="stable")]
    precisions = []
    for label in np.unique(counts[:, 1]):
        true, false = found[found[:, 1] == label, 3:].T
        precisions.append(average_precision(true, false, counts[counts[:, 1] == label, 2].sum(), version))
    return float(np.mean(precisions))
