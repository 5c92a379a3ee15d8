"""The runs that ship work by name, offline, and the collages that one of them learns from have true boxes."""

import csv
import re
import runpy
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from repro import Detector
from repro.data.collages import SIDE, Source, collage
from repro.data.collages.views import rotated_view
from repro.data.load import load_dataset
from repro.evaluation.score import score
from repro.run_folder import SHIPPED_RUNS, RunFolder, find_run


@pytest.mark.parametrize("name", ["aerial", "thermal"])
def test_a_run_is_small_whole_and_has_a_card(name):
    run = RunFolder(find_run(name))
    assert run.finished and run.training_images.is_file()
    assert sum(file.stat().st_size for file in run.path.iterdir()) < 5_000_000
    assert "Where it fails" in (SHIPPED_RUNS / f"{name}.md").read_text()


def test_a_run_of_the_users_own_comes_first_but_a_folder_of_images_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("aerial").mkdir()
    assert find_run("aerial") == SHIPPED_RUNS / "aerial"
    shutil.copy(SHIPPED_RUNS / "thermal/run.json", "aerial")
    assert find_run("aerial") == Path("aerial")


def test_detect_by_name(scenes, uav_repro, tmp_path):
    sample = scenes.test[0]
    cv2.imwrite(str(tmp_path / "scene.png"), sample.read())
    assert uav_repro("detect", "aerial", tmp_path / "scene.png", "--out", tmp_path / "found").exit_code == 0
    (row,) = csv.DictReader((tmp_path / "found/counts.csv").read_text().splitlines())
    assert 2 <= int(row["vehicle"]) <= len(sample.boxes)


@pytest.mark.slow
def test_thermal_on_its_test_split(shared):
    dataset = load_dataset(shared / "data/hit-uav")
    assert score(dataset, Detector.load("thermal").detect_all(dataset.test))["metrics"]["ap/Car"] > 80


@pytest.mark.slow
def test_aerial_on_a_place_that_it_has_not_seen(shared, capsys):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/measure_aerial.py"))
    script["main"]("aerial", shared / "data/visdrone-34")
    top_down, every = map(float, re.findall(r"AP@0.5 ([\d.]+)", capsys.readouterr().out))
    assert top_down > 92 and every > 25


@pytest.mark.parametrize("heading", [0, 25, 45, 90, 120])
def test_a_rotated_box_still_fits_its_vehicle(heading):
    image, corners = np.zeros((500, 500, 3), np.uint8), cv2.boxPoints(((250, 250), (69, 30), heading))
    cv2.fillPoly(image, [corners.round().astype(np.int32)], (255, 255, 255))
    source = Source(image, np.float32([[*corners.min(0), *corners.max(0)]]), top_down=True)
    for seed in range(8):
        view = rotated_view(source, 40, np.random.default_rng(seed))
        white = np.argwhere(view.image[..., 0] > 180)[:, ::-1]
        assert view.boxes[0] == pytest.approx([*white.min(0), *(white.max(0) + 1)], abs=3.5)


def test_a_collage_depends_on_its_seed_alone(scenes):
    sources = [Source(sample.read(), sample.boxes, top_down=True) for sample in scenes.train[:3]]
    first, again, other = (collage(sources, sources, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first.image.shape == (SIDE, SIDE, 3) and len(first.boxes)
    assert np.array_equal(first.image, again.image) and not np.array_equal(first.image, other.image)
