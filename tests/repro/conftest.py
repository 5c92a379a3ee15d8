import shutil
from dataclasses import replace

import cv2
import pytest
from typer.testing import CliRunner

from repro.cli import app
from repro.data.load import load_dataset


@pytest.fixture(scope="session")
def scenes():
    """A few of the generated scenes."""
    dataset = load_dataset(None)
    return replace(dataset, train=dataset.train[:12], test=dataset.test[:4])


@pytest.fixture(scope="session")
def small_voc(scenes, tmp_path_factory):
    """Those scenes as a user's Pascal VOC folder."""
    root = tmp_path_factory.mktemp("data") / "my scenes"
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, samples in (("trainval", scenes.train), ("test", scenes.test)):
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(f"{split}{i}\n" for i in range(len(samples))))
        for index, sample in enumerate(samples):
            cv2.imwrite(str(root / f"JPEGImages/{split}{index}.png"), sample.read())
            objects = "".join(
                f"<object><name>{scenes.classes[label - 1]}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
                for label, (x1, y1, x2, y2) in zip(sample.labels, sample.boxes, strict=True)
            )
            (root / f"Annotations/{split}{index}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


@pytest.fixture(scope="session")
def uav_repro():
    """Runs a command in this process, and lets its errors through."""

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def trained(uav_repro, small_voc, tmp_path_factory):
    """Gives the run folder of a net that was trained just long enough to find most vehicles."""
    runs = {}

    def run_of(net):
        if net not in runs:
            steps = 350 if net == "ganet" else 200
            made = tmp_path_factory.mktemp("runs") / "made"
            uav_repro("train", net, "--data", small_voc, "--profile", "demo", "--iterations", steps, "--out", made)
            runs[net] = shutil.move(made, made.with_name("moved"))  # a run folder stands alone
        return runs[net]

    return run_of
