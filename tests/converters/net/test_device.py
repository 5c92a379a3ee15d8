"""Choosing a device, with stand-ins for what CUDA reports."""

import pytest
import torch

from converters import CaffeError, choose_device
from converters.net import device


@pytest.fixture
def two_gpus(monkeypatch):
    def install(name="NVIDIA H100", capability=(9, 0), failure=None):
        def run(_):
            if failure:
                raise RuntimeError(f"CUDA error: {failure}\nCUDA kernel errors might be asynchronously reported")

        monkeypatch.setattr(device, "_try_kernels", run)
        answers = {"is_available": True, "device_count": 2, "get_device_name": name}
        for function, answer in (answers | {"get_device_capability": capability}).items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)

    return install


def test_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device() == choose_device("auto") == choose_device(torch.device("cpu")) == torch.device("cpu")
    with pytest.raises(CaffeError, match=r"device cuda: torch .* (without CUDA|sees no GPU)"):
        choose_device("cuda")
    device._try_kernels(torch.device("cpu"))


@pytest.mark.parametrize("name", ["gpu", "mps", "0", "cuda:-1"])
def test_other_names_are_refused(name):
    with pytest.raises(CaffeError, match="must be auto, cpu, cuda or cuda:N"):
        choose_device(name)


def test_with_gpus(two_gpus, monkeypatch):
    two_gpus()
    assert [str(choose_device(name)) for name in (None, "cuda:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    with pytest.raises(CaffeError, match="there are 2 GPUs"):
        choose_device("cuda:2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("cuda") == torch.device("cuda:1")


@pytest.mark.parametrize(("name", "capability", "build"), [("V100", (7, 0), "cu126"), ("RTX 5090", (12, 0), "cu130")])
def test_a_build_without_the_gpus_kernels_names_the_right_one(two_gpus, name, capability, build):
    two_gpus(name, capability, "no kernel image is available for execution on the device")
    with pytest.raises(CaffeError, match=rf"no kernels for this {name}; .*/whl/{build}`.*--device cpu$"):
        choose_device()
    assert choose_device("cpu").type == "cpu"


def test_a_busy_gpu_is_not_blamed_on_the_build(two_gpus):
    two_gpus(failure="out of memory")
    with pytest.raises(CaffeError, match=r"\(CUDA error: out of memory\); see with nvidia-smi"):
        choose_device()
