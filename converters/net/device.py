"""Choosing the device that a net runs on, and finding out whether PyTorch can really use it."""

import os
import re
import warnings

import torch

from converters.errors import CaffeError, first_line

_INDEX = "https://download.pytorch.org/whl"
_OLDEST_IN_DEFAULT_BUILD = (7, 5)  # the compute capability of Turing


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Turn "cpu", "cuda" or "cuda:N" into a device that works. None and "auto" take the GPU if PyTorch sees one."""
    name = str(name or "auto")
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name):
        raise CaffeError(f"the device must be auto, cpu, cuda or cuda:N, such as cuda:1, and not {name!r}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "sees no GPU; check the driver with nvidia-smi"
        if not torch.backends.cuda.is_built():
            cause = "was built without CUDA; https://pytorch.org/get-started/locally/ has builds with it"
        raise CaffeError(f"device {name}: torch {torch.__version__} {cause}")
    # Under torchrun, each process has a GPU of its own.
    index, count = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise CaffeError(f"device cuda:{index}: there {'is 1 GPU' if count == 1 else f'are {count} GPUs'}, from cuda:0")
    device = torch.device("cuda", index)
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own advice, which would come first, fills a screen
            _try_kernels(device)
    except RuntimeError as error:
        raise CaffeError(f"{_diagnosis(device, error)}; or use --device cpu") from None
    return device


def _try_kernels(device: torch.device) -> None:
    """`is_available` only says that there is a driver. This runs a kernel of PyTorch's own, and one of cuDNN's."""
    ones = torch.ones(1, 8, 8, 8, device=device)
    torch.conv2d(ones, ones).relu().item()


def _diagnosis(device: torch.device, error: RuntimeError) -> str:
    failure = f"torch {torch.__version__} cannot run on {device} ({first_line(error)})"
    if "no kernel image" not in str(error):
        return f"{failure}; see with nvidia-smi whether it is free"
    capability = torch.cuda.get_device_capability(device)
    index = f"{_INDEX}/{'cu126' if capability < _OLDEST_IN_DEFAULT_BUILD else 'cu130'}"
    return (
        f"torch {torch.__version__} has no kernels for this {torch.cuda.get_device_name(device)}; "
        f"run `pip install --force-reinstall torch --index-url {index}`, or give the scripts TORCH_INDEX={index}"
    )
