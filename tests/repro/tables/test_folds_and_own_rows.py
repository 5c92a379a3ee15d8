import shutil
from pathlib import Path

import pytest

from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.families import recipe_of
from repro.families.own import OwnNet
from repro.tables.records import read_sections
from repro.training.job import Setup

PROTOTXT = Path(__file__).parents[3] / "prototxt"


@pytest.fixture
def table(uav_repro, small_voc, tmp_path, monkeypatch):
    monkeypatch.setattr(Detector, "zoom", property(lambda _: 1, lambda *_: None))  # an untrained net searches long

    def run(name, *options):
        folders = ["--runs", tmp_path / "runs", "--results", tmp_path / "results"]
        return uav_repro("table", name, "--data", small_voc, "--profile", "demo", "--iterations", 2, *folders, *options)

    return run


def test_folds_test_every_image_once_and_shards_add_up(table, tmp_path):
    words, page = ["ganet5", "--folds", 2, "--only", "ganet-baseline"], tmp_path / "results/ganet_table5.md"
    table(*words, "--shard", "2/2")
    assert "## Ours" not in page.read_text(encoding="utf-8")  # half of the folds make no figure
    assert "1 of 2 runs are finished" in table(*words).stderr
    trained = [set(path.read_text().split()) for path in tmp_path.glob("runs/*/*/training_images.txt")]
    assert len(trained) == 2 and not trained[0] & trained[1] and len(trained[0] | trained[1]) == 16
    text = page.read_text(encoding="utf-8")
    assert "16 images, each tested once in one of 2 folds" in text and " --folds 2" in text
    assert "| simulated night | simulated fog |" in text and "not real weather" in text
    assert "Planned before training, in each of 2 folds: 1 seed for `ganet-baseline`." in text


def test_a_copy_of_a_rows_net_trains_to_the_same_weights(table, tmp_path):
    table("bdig6", "--only", "bdig-lam")
    (run,) = tmp_path.glob("runs/*/bdig-lam-*")
    name = OwnNet(mine := shutil.copytree(run, tmp_path / "My net [v2]")).name
    table("bdig6", "--row", mine, "--only", name)
    (own,) = tmp_path.glob("runs/*/my-net-v2-*")
    assert (own / "weights.caffemodel").read_bytes() == (run / "weights.caffemodel").read_bytes()
    assert f"| {name} beats the row “Without FEM” |" in (tmp_path / "results/bdig_table6.md").read_text("utf-8")
    (section,) = read_sections(tmp_path / "results")
    assert OwnNet(tmp_path / "results/records" / section.name / "rows/bdig6" / name).name == name


def test_a_net_of_the_papers_width_gets_the_profiles_data_and_keeps_its_noise(scenes):
    own = OwnNet(PROTOTXT / "ganet-pnoise")
    job = Setup(scenes, "demo", own={own.name: own}).job(own.name, 0)
    train = job.files["train.prototxt"]
    assert f"crop_size: {recipe_of('ganet', 'demo').augmentation.crop}" in train and "num_output: 512" in train
    assert "perlin" in train and "brightness" not in train and job.info.preprocessing.scale == 1


def test_a_folder_that_cannot_be_a_row_is_refused(table, tmp_path):
    with pytest.raises(ReproError, match=r"has no train\.prototxt"):
        table("bdig6", "--row", tmp_path)
    with pytest.raises(ReproError, match="GANet's kind"):
        table("bdig6", "--row", PROTOTXT / "ganet")
    few = shutil.copytree(PROTOTXT / "setting-r", tmp_path / "few")
    (few / "deploy.prototxt").write_text(
        (few / "deploy.prototxt").read_text().replace("num_classes: 7", "num_classes: 3")
    )
    with pytest.raises(ReproError, match="its net has 2 classes, and the data set has"):
        table("bdig6", "--row", few)
    with pytest.raises(ReproError, match=r"refinedet.train\.prototxt.*differ in shape.*the profile's input of"):
        table("bdig6", "--row", PROTOTXT / "refinedet")  # at the paper's size, its maps need no Crop
    assert not (tmp_path / "results").exists()
