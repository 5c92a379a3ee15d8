"""BDIG-Net and GANet: their nets, data sets, training and tables."""

from typing import TYPE_CHECKING, Any

from repro.errors import ReproError

if TYPE_CHECKING:
    from repro.detection.detector import Detector

__all__ = ["Detector", "ReproError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for torch.
    if name != "Detector":
        raise AttributeError(f"module 'repro' has no attribute {name!r}")
    from repro.detection.detector import Detector

    return Detector
