"""A detector from a deploy.prototxt, which by itself states neither weights nor preprocessing nor class names."""

from dataclasses import replace
from pathlib import Path

from repro.data.readers.classes import class_names
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.machine import Compute
from repro.preprocessing import Preprocessing
from repro.recipe import MEAN
from repro.run_folder import RunFolder


def detector_of(
    deploy: Path,
    weights: Path | None,
    labels: Path | None,
    mean: tuple[float, ...] | None,
    scale: float | None,
    compute: Compute,
) -> Detector:
    """What is not given is the run's, where the file lies in a run folder, and otherwise SSD's."""
    run = RunFolder(deploy.parent)
    info = run.read_info() if run.info_file.is_file() else None
    usual = (info and info.preprocessing) or Preprocessing(MEAN, 1, None)
    steps = replace(usual, mean=mean or usual.mean, scale=scale or usual.scale)
    weights = weights or (run.weights if run.finished else _only_weights(deploy))
    ours = bool(info and info.recipe) and deploy.name == run.deploy.name
    detector = Detector(deploy, weights, steps, (), info.count_threshold if info else 0.5, ours, compute)

    network = detector.network
    if usual.size or (network.family.warps and not (info and info.preprocessing)):
        detector.preprocessing = replace(steps, size=network.declared_size)
    detector.classes = class_names(labels, network.output.classes)
    if info and not labels and 0 < len(info.classes) <= len(detector.classes):
        detector.classes = info.classes
    return detector


def _only_weights(deploy: Path) -> Path:
    beside = sorted(path for path in deploy.parent.glob("*.caffemodel") if not path.name.startswith("."))
    if len(beside) != 1:
        raise ReproError(f"{deploy}: has {len(beside)} caffemodels beside it; name its own with --weights FILE")
    return beside[0]
