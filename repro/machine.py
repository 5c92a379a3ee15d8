"""Where and how nets run, and what a record says of that: the device, the hardware and the commit."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import torch

from converters import choose_device
from converters.process import process_rank

ROOT = Path(__file__).resolve().parents[1]
RANK = process_rank()  # under torchrun; only the first process writes results


@dataclass(frozen=True)
class Compute:
    """The choice that `--device` and `--exact` make. `exact` asks for plain float32 in place of the tuned paths."""

    device: torch.device = field(default_factory=choose_device)
    exact: bool = False

    def stored(self) -> dict[str, object]:
        return {"device": self.device.type, "exact": self.exact}


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    threads = torch.get_num_threads()
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread{'s' * (threads > 1)}"


def commit() -> str:
    """The checkout's commit, marked if its code was edited; the release's number for an installed package."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return version("uav-repro")

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True).stdout.strip()

    return git("rev-parse", "--short", "HEAD") + "+edits" * bool(git("status", "--porcelain", "converters", "repro"))
