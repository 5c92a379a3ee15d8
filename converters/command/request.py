"""The command's arguments. prototxt2torch.py has the help text for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from converters.errors import CaffeError


@dataclass(frozen=True)
class Request:
    prototxt: Path
    weights: Path | None
    folder: Path | None
    onnx: bool
    caffemodel: Path | None
    graph: Path | None
    graph_from: Sequence[str]
    image: Path | None
    labels: Path | None
    mean: str | None
    scale: float | None
    rgb: bool
    save: Sequence[str]
    device: str
    input_shapes: Sequence[str]
    outputs: Sequence[str]
    phase: str | None
    stages: Sequence[str]
    level: int | None
    plugins: Sequence[Path]
    allow_missing_weights: bool
    force: bool

    def __post_init__(self) -> None:
        needs = [
            ("--onnx", self.onnx, "a folder to write to: add -o DIR", self.folder),
            ("--caffemodel", self.caffemodel, "the WEIGHTS to write", self.weights),
            ("--graph-from", self.graph_from, "--graph FILE.svg", self.graph),
            ("--labels", self.labels, "--image FILE", self.image),
            ("--mean", self.mean is not None, "--image FILE", self.image),
            ("--scale", self.scale is not None, "--image FILE", self.image),
            ("--rgb", self.rgb, "--image FILE", self.image),
            ("--save", self.save, "--image FILE", self.image),
        ]
        for option, given, needed, present in needs:
            if given and not present:
                raise CaffeError(f"{option} needs {needed}")
        if abs(self.level or 0) >= 2**31:
            raise CaffeError(f"--level {self.level} is out of range")
