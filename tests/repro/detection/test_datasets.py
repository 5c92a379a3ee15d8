"""`eval` scores a run only on images that it has not seen, and pairs classes by name."""

import json
import shutil

import pytest

from repro import ReproError


@pytest.fixture
def grown(small_voc, tmp_path):
    """The run's data without a split, and with new images that sort first: the last fifth are now trained ones."""
    folder = shutil.copytree(small_voc, tmp_path / small_voc.name, ignore=shutil.ignore_patterns("ImageSets"))
    for file in folder.glob("*/test0.*"):
        file.rename(file.with_stem("z"))
    for file in folder.glob("*/trainval9.*"):
        file.rename(file.with_stem("y renamed"))
    return folder


def test_training_images_are_left_out(trained, grown, uav_repro):
    result = uav_repro("eval", trained("ganet"), "--data", grown, "--json")
    assert json.loads(result.stdout)["images"] == 1 and "was trained on them: 2" in result.stderr
    for file in grown.glob("*/z.*"):
        file.unlink()
    with pytest.raises(ReproError, match="none is left to score"):
        uav_repro("eval", trained("ganet"), "--data", grown)


def test_a_run_without_a_list_is_refused_on_its_changed_folder(trained, grown, small_voc, uav_repro, tmp_path):
    run = shutil.copytree(trained("ganet"), tmp_path / "run", ignore=shutil.ignore_patterns("training_images.txt"))
    assert json.loads(uav_repro("eval", run, "--data", small_voc, "--json").stdout)["images"] == 4
    with pytest.raises(ReproError, match="does not list its training images"):
        uav_repro("eval", run, "--data", grown)


def test_classes_match_whatever_their_case(trained, small_voc, uav_repro, tmp_path):
    folder = shutil.copytree(small_voc, tmp_path / "capitals")
    for file in folder.glob("Annotations/*"):
        file.write_text(file.read_text().replace("<name>car<", "<name>Car<"))
    lower, upper = (uav_repro("eval", trained("bdig"), "--data", data, "--json").stdout for data in (small_voc, folder))
    assert json.loads(upper)["metrics"]["ap/Car"] == json.loads(lower)["metrics"]["ap/car"] > 0
