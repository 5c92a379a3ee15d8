"""Two processes on loopback train as one process does that accumulates the same two batches."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from converters import CaffeError, Solver
from converters.formats.schema import pb
from converters.solver.distributed import World

NET = """
layer { name: "in" type: "MemoryData" top: "data" top: "label"
        memory_data_param { batch_size: %d channels: 3 height: 6 width: 6 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "unused" type: "InnerProduct" bottom: "conv" top: "unused"
        inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
SETTINGS = 'base_lr: 0.1 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.1 clip_gradients: 1.5 random_seed: 1'
# Batch size and iter_size: the processes share out the batches, do so twice a step, or cut the one batch in two.
CASES = [(4, 2), (2, 4), (8, 1)]


def train(folder, batch, iter_size):
    """Every step sees the same eight examples, however they are shared out."""
    solver = Solver(Path(folder, f"{batch}.prototxt"), tuned=iter_size == 2)
    size, generator = solver.net.inputs["data"][0], torch.Generator().manual_seed(0)
    data, labels = torch.randn(24, 3, 6, 6, generator=generator), torch.randint(2, (24,), generator=generator)
    solver.feed = lambda number: {"data": data.split(size)[number], "label": labels.split(size)[number]}
    losses = [solver.step() for _ in range(3)]
    solver.snapshot(Path(folder, f"rank{solver.rank}_of{solver.world.size}"))
    return [torch.tensor(losses), *(blob.detach() for blob in solver.blobs)]


def test_two_processes(tmp_path, close):
    for batch, iter_size in CASES:
        (tmp_path / f"{batch}.prototxt").write_text(f"net_param {{ {NET % batch} }} {SETTINGS} iter_size: {iter_size}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # What torchrun sets.
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    common |= {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "PYTHONPATH": str(Path(__file__).parents[3])}
    processes = [
        subprocess.Popen([sys.executable, "-P", __file__, tmp_path], env=os.environ | common | {"RANK": str(rank)})
        for rank in range(2)
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert list(tmp_path.glob("rank0_of2*")) and not list(tmp_path.glob("rank1_of2*"))
    for rank in range(2):
        for results, case in zip(torch.load(tmp_path / f"{rank}.pt"), CASES, strict=True):
            for actual, expected in zip(results, train(tmp_path, *case), strict=True):
                close(actual, expected, 1e-5)


@pytest.mark.parametrize(("size", "iter_size", "splits"), [(1, 3, 1), (2, 6, 1), (4, 2, 2), (3, 2, 3)])
def test_every_batch_is_taken_once(size, iter_size, splits):
    numbers = [n for step in range(2) for rank in range(size) for n in World(rank, size, iter_size).batch_numbers(step)]
    assert sorted(numbers) == list(range(2 * iter_size * splits))


def test_a_batch_that_cannot_be_shared_is_refused():
    net = pb.NetParameter(layer=[{"name": "data", "data_param": {"batch_size": 8}}])
    with pytest.raises(CaffeError, match="'data': 3 processes cannot share 1 batch"):
        World(0, 3, 1).split_batches(net, "net.prototxt", "TRAIN")


@pytest.mark.parametrize("rule", [{"include": [{"phase": "TEST"}]}, {"exclude": [{"phase": "TRAIN"}]}])
def test_a_test_layers_batch_is_left_alone(rule):
    net = pb.NetParameter(layer=[{"data_param": {"batch_size": 8}}, {"data_param": {"batch_size": 1}, **rule}])
    World(0, 2, 1).split_batches(net, "net.prototxt", "TRAIN")
    assert [layer.data_param.batch_size for layer in net.layer] == [4, 1]


if __name__ == "__main__":
    torch.save([train(sys.argv[1], *case) for case in CASES], Path(sys.argv[1], f"{os.environ['RANK']}.pt"))
