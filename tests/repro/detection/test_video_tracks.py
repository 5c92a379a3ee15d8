"""The files and the lines that `detect --track` writes."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from repro import ReproError
from repro.data.dataset import Detections
from repro.data.known import XDUAV_CLASSES
from repro.data.scenes.traffic import VIEW, traffic_video
from repro.data.video import read_frames
from repro.detection.footage import detect_footage
from repro.tracking.line import Line
from tests.repro.data.videos import write_video
from tests.repro.detection.test_footage import OneBox

pytest.importorskip("norfair")
RUN = Path(__file__).parents[1] / "training/format_1"
ENDS = (VIEW / 2, -20, VIEW / 2, VIEW)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    frames = list(traffic_video(3, 5))
    return frames, write_video(tmp_path_factory.mktemp("video") / "street.mp4", [frame.pixels for frame in frames])


class Oracle(OneBox):
    classes = XDUAV_CLASSES

    def __init__(self, frames):
        self.remaining = iter(frames)

    def __call__(self, image):
        frame = next(self.remaining)
        return Detections(frame.boxes, frame.labels, np.full(len(frame.boxes), 0.9, np.float32))


def test_the_files_agree_with_each_other_and_with_the_true_tracks(street, tmp_path, capsys):
    frames, video = street
    assert detect_footage(Oracle(frames), video, tmp_path, line=ENDS) == 0
    found, tracks = rows(tmp_path / "detections.csv"), rows(tmp_path / "tracks.csv")
    true_ids = np.concatenate([frame.ids for frame in frames]).tolist()
    pairs = {(row["track"], true) for row, true in zip(found, true_ids, strict=True) if row["track"]}
    assert len(pairs) == len(dict(pairs)) == len({true for _, true in pairs}) == len(tracks) >= len(set(true_ids)) - 1
    assert sum(not row["track"] for row in found) <= 2  # ids reach back to before their confirmation
    assert Counter(row["track"] for row in found if row["track"]) == {t["track"]: int(t["detections"]) for t in tracks}

    columns = ("track", "x", "y", "width", "height", "score")
    expected = [[int(r["frame"]) + 1, *(float(r[name]) for name in columns), -1, -1, -1] for r in found if r["track"]]
    assert np.loadtxt(tmp_path / "tracks/street.mp4.txt", delimiter=",").tolist() == sorted(expected)

    line, sides = Line(ENDS, (VIEW, VIEW)), {}
    for frame in frames:
        for vehicle, label, centre in zip(frame.ids, frame.labels, frame.centres, strict=True):
            sides.setdefault((vehicle, XDUAV_CLASSES[label - 1]), []).append(line.position(centre)[1] > 0)
    true = Counter((name, line.directions[side[0]]) for (_, name), side in sides.items() if side[0] != side[-1])
    counted = Counter((row["label"], row["direction"]) for row in rows(tmp_path / "crossings.csv"))
    assert counted <= true and counted.total() >= true.total() - 1 > 10
    printed = capsys.readouterr().out
    assert f"street.mp4: {len(tracks)} distinct vehicle(s) (car " in printed
    assert (
        f"{sum(n for (_, way), n in counted.items() if way == 'leftward')} crossed the line leftward (car " in printed
    )
    assert len(list(read_frames(tmp_path / "boxes/street.mp4.mp4"))) == len(frames)

    detect_footage(Oracle(frames), video, tmp_path, draw=False)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "counts.csv",
        "counts.png",
        "detections.csv",
        "detections.json",
    }


def test_the_command_tracks_a_video_without_any_vehicle(street, uav_repro, tmp_path):
    result = uav_repro("detect", RUN, street[1], "--out", tmp_path, "--threshold", 1, "--line", *ENDS, "--no-draw")
    assert result.exit_code == 0 and "0 distinct" in result.stdout and "0 crossed the line rightward" in result.stdout
    assert (tmp_path / "detections.csv").read_text().endswith(",track\n")


def test_images_cannot_be_tracked(tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(ReproError, match="need a video"):
        detect_footage(OneBox(), tmp_path / "a.jpg", tmp_path / "out", track=True)


def test_without_the_extra_the_error_names_it(street, tmp_path, monkeypatch):
    monkeypatch.setattr("repro.detection.footage.find_spec", lambda name: None)
    with pytest.raises(ReproError, match=r"uav-repro\[track\]"):
        detect_footage(OneBox(), street[1], tmp_path, track=True)
