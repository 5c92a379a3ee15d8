"""The benchmark at a toy size. Times are only checked to be there."""

import hashlib
import json

import pytest
import torch

from repro import machine, timing
from repro.bench import inference, page, suite, zoo
from repro.bench.footage import Clip
from repro.bench.training import Case
from repro.commands import bench as command
from repro.errors import ReproError

TINY = suite.Suite(
    (suite.Frame("refinedet", "demo", 64),),
    rounds=1,
    training=(Case("bdig", "demo", 1, 1),),
    clips=(Clip("bdig", "demo", (96, 64), 3, 1),),
    scenes=1,
    steps=1,
)
RECORD = {
    "cpu": {
        **{"hardware": "a CPU", "commit": "abc", "date": "2025-01-01", "versions": {}, "rounds": 5, "seconds": 9},
        "inference": [
            {"net": "bdig", "size": size, "gflop": 1, "difference": 1e-6, "absent": {"OpenVINO": "not installed"}}
            | {"ms": {"PyTorch eager": 90, "OpenCV": peer, "OpenVINO at its defaults": 5, "tuned": 10}}
            for size, peer in ((192, 15), (512, 30))
        ],
        "start": {"net": "bdig", "size": 320, "ms": {"import torch": 1000, "first frame": 2500}},
        "training": [
            {"net": "bdig", "profile": "cpu", "batch": 8, "size": 128, "default": "float32"}
            | {"ms": {"PyTorch eager": 200, "float32": 80, "bfloat16": 160}, "data_ms": 20, "matching_ms": 5}
        ],
    }
}


NET = """input: "image" input_shape { dim: [10, 3, 12, 20] }
layer { name: "c" type: "Convolution" bottom: "image" top: "c" convolution_param { num_output: 4 kernel_size: 3 } }
"""


@pytest.fixture
def known_net(tmp_path, monkeypatch):
    """A net of the zoo, under another name and with the line endings that git gives it on Windows."""
    monkeypatch.setitem(
        zoo.ZOO, hashlib.sha256(NET.encode()).hexdigest()[:16], zoo.Known("Tiny", "a/b", "c", "d.prototxt")
    )
    (path := tmp_path / "renamed.prototxt").write_text(NET, newline="\r\n")
    return path


def cells(text, start):
    (line,) = [line for line in text.splitlines() if line.startswith(f"| {start}")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_verdicts_follow_from_the_figures():
    text = page.render(RECORD)
    assert cells(text, "CPU inference over") == ["at least 3.00x", "1.50x to 3.00x", "no (1 of 2)"]
    assert cells(text, "Second start") == ["at most 2.00 s", "1.50 s", "yes"]
    assert cells(text, "Data, matching")[1:] == ["25.0%", "no (0 of 1)"]
    assert cells(text, "BDIG-Net | `cpu`")[3:8] == ["200", "80.0", "2.50x", "160", "1.25x"]
    assert cells(text, "GPU: images")[1:] == ["not measured", ""]
    assert text.count("OpenVINO did not run BDIG-Net: not installed") == 1


def test_the_video_rate_is_judged_with_drawing():
    clip = {"net": "bdig", "profile": "paper", "size": [640, 512], "frames": 9}
    times = {"net alone": 8, "detect": 10, "detect --no-draw": 5}
    text = page.render({"cpu": RECORD["cpu"] | {"video": [clip | {"ms": times}]}})
    assert cells(text, "`detect` on video") == ["at least 85%", "80%", "no (0 of 1)"]
    assert cells(text, "BDIG-Net | `paper` | 640x512")[-1] == "160%"
    assert cells(page.render(RECORD), "`detect` on video")[1] == "not measured"


def test_contestants_take_turns_and_warming_up_is_left_out(monkeypatch):
    order, times = [], iter([100, 100, 2, 1, 3, 4, 6, 50])
    monkeypatch.setattr(timing, "milliseconds", lambda run: run() or next(times))
    assert timing.in_turn({name: lambda name=name: order.append(name) for name in "ab"}, rounds=3) == {"a": 3, "b": 4}
    assert "".join(order) == "abbaabba"


def test_the_command_writes_the_page_from_its_record(tmp_path, monkeypatch, known_net):
    def wrong(model, inputs, outputs):
        engine = inference.PEERS["ONNX Runtime"](model, inputs, outputs)
        return lambda: [-y for y in engine()]

    monkeypatch.setitem(inference.PEERS, "wrong", wrong)
    monkeypatch.setattr(suite, "CPU", TINY)
    earlier = [RECORD["cpu"], RECORD["cpu"] | {"hardware": machine.hardware(torch.device("cpu"))}]
    gpu = suite.measure_gpu(TINY, torch.device("cpu"))
    (tmp_path / "speed.json").write_text(json.dumps({"gpu": gpu, "cpu": earlier[0], "other_cpus": earlier[1:]}))
    command.bench(tmp_path, zoo=known_net.parent, device="cpu")
    record = json.loads((tmp_path / "speed.json").read_text())
    assert (tmp_path / "speed.md").read_text() == page.render(record) and record["gpu"] == gpu
    assert record["other_cpus"] == earlier[:1] and "a CPU; " in page.render(record)
    assert cells(page.render(record), "Tiny")[:2] == ["[a/b](https://github.com/a/b/blob/c/d.prototxt)", "20x12"]
    (frame,), (step,) = record["cpu"]["inference"], record["cpu"]["training"]
    assert {"PyTorch eager", "ONNX Runtime", "OpenCV", "tuned"} <= set(frame["ms"]) and frame["difference"] < 1e-4
    assert "off by" in frame["absent"]["wrong"] and "wrong" not in frame["ms"]
    assert min(record["cpu"]["video"][0]["ms"].values()) > 0
    assert min(step["data_ms"], step["matching_ms"], gpu["training"][0]["images_per_second"]) > 0


def test_a_net_of_ones_own_is_timed_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "CPU", TINY)
    (tmp_path / "speed.json").write_text(json.dumps(RECORD))
    (tmp_path / "my|net.prototxt").write_text(NET)
    command.bench(tmp_path, net=[tmp_path / "my|net.prototxt"])
    record = json.loads((tmp_path / "speed.json").read_text())
    (row,) = record["nets"]["inference"]
    assert record["cpu"] == RECORD["cpu"] and "ONNX Runtime" in row["ms"]
    assert row["gflop"] == pytest.approx(2 * 27 * 4 * 10 * 18 / 1e9, rel=0.01)
    assert r"my\|net.prototxt" in (tmp_path / "speed.md").read_text()


def test_a_folder_without_known_nets_is_refused_before_any_timing(tmp_path):
    with pytest.raises(ReproError, match="holds none of the known nets"):
        command.bench(tmp_path, zoo=tmp_path)


def test_exact_timings_get_a_part_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "CPU", TINY)
    (tmp_path / "speed.json").write_text(json.dumps(RECORD))
    command.bench(tmp_path, device="cpu", exact=True)
    before, _, added = (tmp_path / "speed.md").read_text().partition("\n## With `--exact`")
    assert before == page.render(RECORD) and "one image" in added and "a training step" in added


@pytest.mark.parametrize("text", ["{", "[1]", '{"cpu": {"inference": 3}}'])
def test_another_file_in_the_records_place_is_left_alone(tmp_path, text):
    (tmp_path / "speed.json").write_text(text)
    with pytest.raises(ReproError, match="not a record"):
        command.bench(tmp_path)
    assert (tmp_path / "speed.json").read_text() == text


def test_the_published_page_is_current():
    results = machine.ROOT / "results"
    assert (results / "speed.md").read_text() == page.render(json.loads((results / "speed.json").read_text()))
