"""`--device` and `--exact` mean the same on every command that runs a net."""

import json
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from converters import CaffeError, Net, prototxt2torch
from converters.fast import training
from repro import Detector
from repro.tables.records import read_sections

RUN = Path(__file__).parent / "training/format_1"


@pytest.fixture
def forbid_tuning(monkeypatch):
    def forbid():
        monkeypatch.delattr(Net, "optimized")
        monkeypatch.delattr(training, "training_pass")

    return forbid


@pytest.mark.parametrize(
    "words",
    [["table", "bdig4"], ["train", "bdig", "--out", "x"], ["eval", RUN], ["detect", RUN, "a", "--out", "x"], ["bench"]],
)
def test_a_device_that_is_not_there_stops_a_command_before_it_writes(uav_repro, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CaffeError, match="device cuda:99: "):
        uav_repro(*words, "--device", "cuda:99", "--exact")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("device", "code"), [("cpu", 0), ("cuda:99", 1)])
def test_prototxt2torch(small_voc, device, code):
    words = [RUN / "deploy.prototxt", RUN / "weights.caffemodel", "--image", small_voc / "JPEGImages/test0.png"]
    result = CliRunner().invoke(prototxt2torch.app, [*map(str, words), "--device", device, "--exact"])
    assert result.exit_code == code and ("device cuda:99: " if code else "detection") in result.output


def test_an_exact_detector_finds_the_same_without_the_tuned_path(uav_repro, scenes, small_voc, tmp_path, forbid_tuning):
    def outputs(detector):
        return detector.network.model(data=detector.prepare(scenes.test[0].read()))

    tuned = outputs(Detector.load(RUN, device="cpu"))
    forbid_tuning()
    torch.testing.assert_close(outputs(Detector.load(RUN, device="cpu", exact=True)), tuned, rtol=0, atol=1e-3)
    for run in (RUN, RUN / "deploy.prototxt"):
        uav_repro("detect", run, small_voc / "JPEGImages/test0.png", "--out", tmp_path / run.name, "--exact")
        assert (tmp_path / run.name / "counts.csv").exists()
    assert "metrics" in json.loads(
        uav_repro("eval", RUN, "--data", small_voc, "--one-class", "--exact", "--json").stdout
    )


@pytest.mark.slow
def test_exact_rows_get_their_own_runs_and_section(uav_repro, small_voc, tmp_path, forbid_tuning, monkeypatch):
    # An untrained net would search long for a zoom.
    monkeypatch.setattr(Detector, "zoom", property(lambda _: 1, lambda *_: None))
    words = ["table", "bdig6", "--only", "bdig", "--data", small_voc, "--profile", "demo", "--iterations", 2]
    words += ["--device", "cpu", "--runs", tmp_path / "runs", "--results", tmp_path]
    uav_repro(*words)
    forbid_tuning()
    uav_repro(*words, "--exact")
    records = [section.records["bdig"][0] for section in read_sections(tmp_path)]
    stored = [(each["training"]["device"], each["training"]["exact"], each["scored_on"]["exact"]) for each in records]
    assert sorted(stored) == [("cpu", False, False), ("cpu", True, True)]
    assert len(list(tmp_path.glob("runs/*/bdig-*"))) == 2
    page = (tmp_path / "bdig_table6.md").read_text(encoding="utf-8")
    assert "`demo` profile\n" in page and "`demo` profile, exact\n" in page and " --exact " in page
