"""`detect` loses no work, and its folder never mixes the results of two runs."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from converters.files import WriteError
from repro import Detector, ReproError
from repro.data import images
from repro.data.dataset import Detections
from repro.data.video import read_frames
from repro.detection import footage
from repro.detection.footage import detect_footage
from repro.detection.pipeline import parallel_map
from repro.detection.sources import find_sources
from repro.detection.zoom_following import ZoomsUsed

TESTS = Path(__file__).parents[1]
RUN, FAULTS = TESTS / "training/format_1", TESTS / "data/video_faults"


class OneBox:
    """A detector that finds one box in every frame, and first calls `before` with the number of frames so far."""

    classes, threshold, frames_at_once, zooms_used = ("car",), 0.5, 1, ZoomsUsed()

    def __init__(self, before=lambda number: None):
        self.before, self.frames = before, 0

    def __call__(self, image):
        self.before(self.frames)
        self.frames += 1
        return Detections(np.float32([[10, 20, 40, 36]]), np.array([1]), np.float32([0.9]))

    def counted(self, found):
        return found

    def map(self, work, items, at_once):
        return parallel_map(lambda item: work(item, self), items, at_once)

    def stream(self, frames):
        return ((frame, self(frame)) for frame in frames)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def content(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and not file.name.startswith(".uav-repro")]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def inputs_shown(folder):
    """The inputs that the folder has results for, after checking that its tables and pictures agree on them."""
    names = [row["file"] for row in rows(folder / "counts.csv")]
    for table in (rows(folder / "detections.csv"), json.loads((folder / "detections.json").read_text())):
        assert [row["file"] for row in table] == names
    drawn = []
    for file in sorted((folder / "boxes").iterdir()):
        drawn += [file.stem] * (len(list(read_frames(file))) if file.suffix == ".mp4" else 1)
    assert sorted(names) == drawn and not list(folder.rglob(".partial-*"))
    return sorted(set(names))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(6):
        cv2.imwrite(str(tmp_path / f"photos/{number}.png"), np.full((48, 64, 3), 40 * number, np.uint8))
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("name", "frames", "status"),
    [("trimmed.mp4", 48, 0), ("long_audio.mkv", 60, 0), ("variable_rate.mp4", 40, 0), ("cut_short.ts", 30, 1)],
)
def test_tables_and_video_have_the_inputs_frames_and_times(name, frames, status, out, capsys):
    assert detect_footage(OneBox(), FAULTS / name, out) == status
    seconds = [float(row["seconds"]) for row in rows(out / "counts.csv")]
    assert seconds == [round(float(frame.seconds), 3) for frame in read_frames(out / f"boxes/{name}.mp4")]
    assert len(seconds) == frames and seconds[-1] == {48: 1.567, 60: 1.967, 40: 1.9, 30: 0.967}[frames]
    assert f"{frames} frames, with 1.0 objects in view on average and 1 at most" in capsys.readouterr().out


def signal_at(frame, number):
    def before(frames):
        if frames == frame:
            time.sleep(0.5)  # for the results so far to be written
            os.kill(os.getpid(), number)
            time.sleep(1)

    return OneBox(before)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_images_and_the_earlier_results(number, photos, out, capsys):
    detect_footage(OneBox(), photos, out)
    before, handler = content(out), signal.getsignal(number)
    assert detect_footage(signal_at(3, number), photos, out) == 128 + number
    done = inputs_shown(out)
    assert done == [f"{index}.png" for index in range(len(done))] and 1 <= len(done) <= 3
    assert f"interrupted after {len(done)} of 6 files" in capsys.readouterr().err
    assert content(out / "earlier/1") == before and signal.getsignal(number) is handler


def test_an_interrupt_keeps_a_videos_finished_frames(out, capsys):
    assert detect_footage(signal_at(20, signal.SIGINT), FAULTS / "trimmed.mp4", out) == 130
    assert inputs_shown(out) == ["trimmed.mp4"] and len(rows(out / "counts.csv")) == 20
    assert "interrupted after 20 of the 48 frames of trimmed.mp4" in capsys.readouterr().err


def test_an_interrupt_before_the_first_result_changes_nothing(photos, out):
    detect_footage(OneBox(), photos, out)
    before = content(out)
    assert detect_footage(signal_at(0, signal.SIGINT), FAULTS / "trimmed.mp4", out) == 130
    assert content(out) == before


def test_a_repeat_replaces_its_results_and_another_source_sets_them_aside(photos, out):
    detect_footage(OneBox(), photos / "1.png", out)
    detect_footage(OneBox(), photos, out)
    assert len(inputs_shown(out)) == 6 and not (out / "earlier").exists()
    before = content(out)
    cv2.imwrite(str(photos / "1.png"), np.zeros((50, 50, 3), np.uint8))  # another image under the same name
    detect_footage(OneBox(), photos, out)
    assert content(out / "earlier/1") == before
    detect_footage(OneBox(), photos / "2.png", out)
    assert inputs_shown(out) == ["2.png"] and len(inputs_shown(out / "earlier/2")) == 6
    (out / "boxes/notes.txt").write_text("mine")
    detect_footage(OneBox(), photos / "2.png", out, draw=False)
    assert not (out / "boxes").exists() and content(out / "earlier/3") == {"boxes/notes.txt": b"mine"}


def test_results_of_release_0_1_are_set_aside(photos, out):
    out.mkdir()
    (out / ".uav-repro-detect").touch()
    (out / "counts.csv").write_text("old")
    detect_footage(OneBox(), photos, out)
    assert content(out / "earlier") == {"1/counts.csv": b"old"}


def test_a_second_run_at_the_same_time_is_refused(photos, out):
    def start_another(frames):
        with pytest.raises(ReproError, match="another `detect` is writing there"):
            detect_footage(OneBox(), photos / "0.png", out)

    assert detect_footage(OneBox(start_another), photos, out) == 0
    assert len(inputs_shown(out)) == 6


@pytest.mark.slow
def test_a_file_size_limit_fails_the_command_and_keeps_the_good_video(out):
    detect_footage(OneBox(), FAULTS / "trimmed.mp4", out)
    before = content(out)
    command = [sys.executable, "-m", "repro", "detect", RUN, FAULTS / "trimmed.mp4", "--out", out, "--threshold", "1"]
    limited = ["sh", "-c", 'ulimit -f 16; exec "$@"', "sh", *command]
    result = subprocess.run(limited, cwd=TESTS.parents[1], capture_output=True, text=True)
    assert result.returncode == 1 and content(out) == before
    assert result.stderr.endswith(f"error: {out}/boxes/trimmed.mp4.mp4: cannot be written: File too large\n")


@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_full_disk_keeps_the_finished_inputs_and_the_earlier_results(has_earlier, photos, out, monkeypatch):
    def full(writer, frame):
        if frame.number == 40:
            raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(FAULTS / "trimmed.mp4", photos)
    if has_earlier:
        detect_footage(OneBox(), photos, out)
    before = content(out)
    monkeypatch.setattr(footage.VideoWriter, "write", full)
    monkeypatch.setattr("repro.detection.report._BUFFERED_FRAMES", 4)
    with pytest.raises(WriteError, match=r"trimmed\.mp4\.mp4: cannot be written: No space"):
        detect_footage(OneBox(), photos, out)
    assert inputs_shown(out / "unfinished/1" if has_earlier else out) == [f"{index}.png" for index in range(6)]
    assert before.items() <= content(out).items()


def test_a_folder_with_only_a_file_managers_files_is_empty(photos, out):
    out.mkdir()
    for name in (".DS_Store", "Thumbs.db", "Desktop.ini"):
        (out / name).touch()
    assert detect_footage(OneBox(), photos, out) == 0 and len(inputs_shown(out)) == 6


def test_linked_folders_are_read_once_and_our_own_pictures_never(photos, tmp_path):
    top = tmp_path / "top"
    shutil.copytree(photos, top / "real")
    for link, target in {"linked": photos, "alias": top / "real", "real/loop": top, "up": tmp_path}.items():
        (top / link).symlink_to(target)
    (photos / "back").symlink_to(top)
    detect_footage(OneBox(), photos / "0.png", top / "found")
    names = [source.name for source in find_sources(top).sources]
    assert names == [f"{folder}/{index}.png" for folder in ("linked", "real") for index in range(6)]


def test_large_images_are_in_memory_one_at_a_time(photos, out, monkeypatch):
    threads = set()
    detector = OneBox(lambda frames: (threads.add(threading.get_ident()), time.sleep(0.05)))
    detector.frames_at_once = 4
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    for limit, at_once in ((100 * 100 * 4, 4), (64 * 48, 1)):
        threads.clear()
        monkeypatch.setattr(images, "PIXELS_AT_ONCE", limit)
        detect_footage(detector, photos, out)
        assert len(threads) == at_once


def test_boxes_on_a_very_long_image_are_thin_and_the_picture_is_written(tmp_path, out):
    cv2.imwrite(str(tmp_path / "strip.png"), np.zeros((64, 70_000, 3), np.uint8))
    detect_footage(OneBox(), tmp_path / "strip.png", out)
    picture = cv2.imread(str(out / "boxes/strip.png.jpg"))
    assert picture.shape[1] == 65_500 and picture[22:30, 14:32].max() < 60 < picture[26, 8:11].max()


@pytest.mark.parametrize("shape", [(900, 1), (1, 900), (1, 1), (9000, 2)])
def test_attention_on_a_sliver(shape, tmp_path, out):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((*shape, 3), 90, np.uint8))
    assert detect_footage(Detector.load(RUN), tmp_path / "a.png", out, attention=True) == 0
    assert max(cv2.imread(str(out / "attention/a.png.jpg")).shape) <= 1920
