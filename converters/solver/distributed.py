"""Training in several processes, as torchrun starts them."""

import atexit
import math
import os
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

from converters.errors import CaffeError
from converters.formats import Message, pb
from converters.net import Net

_DATA_PARAMS = ("data_param", "image_data_param", "hdf5_data_param", "memory_data_param", "window_data_param")


class World(NamedTuple):
    """The processes that train one net, as one of them sees them.

    They divide a step's `iter_size` batches among them. Where that does not come out even, each batch is also split.
    """

    rank: int
    size: int
    iter_size: int

    @property
    def splits(self) -> int:
        """The number of parts that each batch is split into."""
        return self.size // math.gcd(self.size, self.iter_size)

    def batch_numbers(self, iteration: int) -> range:
        """The numbers of the batches that this process takes in an iteration."""
        total = self.iter_size * self.splits
        return range(iteration * total + self.rank, (iteration + 1) * total, self.size)

    def split_batches(self, definition: Message, origin: object, phase: str) -> None:
        """Divide the batch_size of every data layer that training uses, at any stage, by `splits`."""
        for layer in definition.layer:
            if _only_in_other_phase(layer, pb.NetState(phase=phase).phase):
                continue
            for param in (getattr(layer, name) for name in _DATA_PARAMS if layer.HasField(name)):
                if param.batch_size % self.splits:
                    raise CaffeError(
                        f"{origin}: layer {layer.name!r}: {self.size} processes cannot share "
                        f"{self.iter_size} batch(es) of {param.batch_size} equally"
                    )
                param.batch_size //= self.splits

    def join(self, device: torch.device) -> torch.device:
        """Start torch's process group, and return this process's own device."""
        if device.type == "cuda":
            index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
            device = torch.device("cuda", index)
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
        return device

    def mean(self, value: Tensor) -> Tensor:
        """Average a value over the processes."""
        if self.size > 1:
            distributed.all_reduce(value)
        return value / self.size


def _only_in_other_phase(layer: Message, phase: int) -> bool:
    if layer.include:
        return all(rule.HasField("phase") and rule.phase != phase for rule in layer.include)
    return any(rule == pb.NetStateRule(phase=phase) for rule in layer.exclude)


class Objective(nn.Module):
    """Maps inputs to the loss. DistributedDataParallel must see only the loss, to find the weights without gradient."""

    def __init__(self, net: Net, model: nn.Module) -> None:
        super().__init__()
        self.model, self.loss = model, net.loss

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.loss(self.model(**inputs))
