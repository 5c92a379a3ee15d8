import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from repro.errors import ReproError
from repro.families.ganet import net as ganet_net
from repro.families.own import OwnNet
from repro.machine import Compute
from repro.run_folder import RunFolder
from repro.training.earlier_runs import as_begun_in
from repro.training.job import Setup
from repro.training.train import train

FORMAT_1 = Path(__file__).parent / "format_1"


def test_the_command_that_began_a_run_of_format_1_goes_on_with_its_nets(scenes, tmp_path):
    run = RunFolder(shutil.copytree(FORMAT_1, tmp_path / "run"))
    same = Setup(scenes, "demo", changes={"iterations": 25}).job("ganet-baseline", 0)
    stored = json.loads(run.info_file.read_text()) | {"training": {}}
    stored["settings"]["fingerprint"] = same.info.settings["fingerprint"]
    run.info_file.write_text(json.dumps(stored))
    net = (run.path / "train.prototxt").read_text()
    train(same, run)
    assert run.finished and run.read_info().key == stored["key"] and (run.path / "train.prototxt").read_text() == net


@pytest.mark.parametrize(
    ("stored", "changes", "exact", "goes_on"),
    [
        ({"iterations": 2800, "batch": 8}, {}, False, True),
        ({"iterations": 2800, "batch": 8}, {"iterations": 2800, "batch": 8}, False, True),
        ({"iterations": 100, "batch": 8}, {"iterations": 100}, False, True),
        ({"iterations": 2800, "batch": 16}, {"batch": 16}, False, True),
        ({"iterations": 2800, "batch": 16}, {}, False, False),
        ({"iterations": 100, "batch": 8}, {}, False, False),
        ({"iterations": 2800, "batch": 8}, {"size": 512}, False, False),
        ({"iterations": 2800, "batch": 8}, {}, True, False),
    ],
)
def test_a_command_means_the_defaults_that_a_run_of_format_1_had(stored, changes, exact, goes_on, scenes, tmp_path):
    run = RunFolder(shutil.copytree(FORMAT_1, tmp_path / "run"))
    job = Setup(scenes, "cpu", changes=changes, compute=Compute(exact=exact)).job("ganet-baseline", 0)
    info = json.loads(run.info_file.read_text())
    info["settings"] |= {name: job.info.settings[name] for name in ("fingerprint", "profile", "backbone")}
    info["settings"]["recipe"] |= {"size": 352} | stored
    run.info_file.write_text(json.dumps(info))
    assert as_begun_in(run, job).info.key == (info["key"] if goes_on else job.info.key)


@pytest.mark.parametrize("exact", [False, True])
def test_only_an_earlier_releases_run_goes_on_once_the_net_has_changed(exact, scenes, tmp_path, monkeypatch, capsys):
    def job(exact=exact, seed=0):
        return Setup(scenes, "demo", changes={"iterations": 4}, compute=Compute(exact=exact)).job("ganet", seed)

    def stop(solver):
        if solver.iter == 2:
            raise KeyboardInterrupt

    run, whole = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "whole")
    train(job(), whole)
    with pytest.raises(KeyboardInterrupt):
        train(replace(job(), after_step=stop), run, snapshot_seconds=0)
    monkeypatch.setitem(ganet_net.LOSS_WEIGHTS, "score", 3.0)
    with pytest.raises(ReproError, match="holds a run of another net"):  # the user edited the source
        train(job(), run)

    info = run.read_info()
    del info.settings["release"]  # as release 0.2.0 wrote it
    run.write_info(info)
    for other in (job(exact=not exact), job(seed=1)):
        with pytest.raises(ReproError, match="holds a run of another net"):
            train(other, run)
    train(job(), run)
    assert run.weights.read_bytes() == whole.weights.read_bytes()
    assert "an earlier release began this run" in capsys.readouterr().err


def test_an_earlier_releases_run_of_a_users_own_net_is_reused(scenes, tmp_path):
    setup, run = Setup(scenes, "demo", changes={"iterations": 1}), RunFolder(tmp_path / "run")
    for name, text in setup.job("setting-r", 0).files.items():
        (tmp_path / name).write_text(text)
    own = OwnNet(tmp_path)
    job = replace(setup, own={own.name: own}).job(own.name, 0)
    train(job, run)
    info = run.read_info()
    del info.settings["release"]
    run.write_info(info)
    assert as_begun_in(run, job) is job
