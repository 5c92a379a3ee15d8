"""A detector from a deploy.prototxt, which by itself states neither weights nor preprocessing nor class names."""

from dataclasses import replace
from pathlib import Path

from repro.data.readers.classes import class_names
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.profiles import MEAN
from repro.run_folder import Preprocessing, RunFolder


def detector_of(
    deploy: Path, weights: Path | None, labels: Path | None, mean: tuple[float, ...] | None, scale: float | None
) -> Detector:
    """What is not given is the run's, where the file lies in a run folder, and otherwise SSD's."""
    run = RunFolder(deploy.parent)
    info = run.read_info() if run.info_file.is_file() else None
    usual = (info and info.preprocessing) or Preprocessing(MEAN, 1, None)
    steps = replace(usual, mean=mean or usual.mean, scale=scale or usual.scale)
    detector = Detector(deploy, weights or (run.weights if run.finished else _only_weights(deploy)), steps, ())

    output = next(node for node in detector.net.nodes if detector.tops[0] in node.tops[:1])
    param = output.layer.proto.detection_output_param
    if output.type == "DetectionOutput":
        if param.background_label_id != 0:
            raise ReproError(f"{deploy}: background_label_id must be 0")
        *_, height, width = detector.net.inputs[detector.input]
        detector.preprocessing = replace(steps, size=(width, height))
    detector.classes = class_names(labels, max(param.num_classes - 1, 1))
    if info:
        detector.threshold = info.count_threshold
        if not labels and len(info.classes) == len(detector.classes):
            detector.classes = info.classes
    return detector


def _only_weights(deploy: Path) -> Path:
    beside = sorted(deploy.parent.glob("*.caffemodel"))
    if len(beside) != 1:
        raise ReproError(f"{deploy}: has {len(beside)} caffemodels beside it; name its own with --weights FILE")
    return beside[0]
