"""The video that we write."""

import os
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from repro.data.video import Frame, read_frames
from repro.data.video_writer import VideoWriter

COLOUR = (40, 200, 90)
SECONDS = [Fraction(n, 30) for n in (0, 1, 2, 9, 30)]
PAGE = """<video src="a.mp4" muted autoplay></video><script>
const video = document.querySelector("video");
video.onerror = () => { console.log("RESULT", video.error.message); };
video.onended = () => {
  const canvas = document.createElement("canvas").getContext("2d");
  canvas.drawImage(video, 0, 0);
  const colour = canvas.getImageData(9, 9, 1, 1).data;
  console.log("RESULT", video.videoWidth, video.videoHeight, video.duration, ...colour);
};</script>"""


@pytest.fixture
def written(tmp_path):
    """A video of an odd size and a variable rate."""
    with VideoWriter(tmp_path / "a.mp4", Fraction(30)) as writer:
        for number, seconds in enumerate(SECONDS):
            writer.write(Frame(np.full((721, 1279, 3), COLOUR, np.uint8), number, seconds, Fraction(1, 10)))
    return tmp_path / "a.mp4"


def test_times_and_colours_are_kept(written):
    frames = list(read_frames(written))
    assert [frame.seconds for frame in frames] == SECONDS and frames[-1].duration == Fraction(1, 10)
    assert frames[0].pixels.shape == (722, 1280, 3) and frames[0].pixels[9, 9] == pytest.approx(COLOUR, abs=4)
    with av.open(written) as container:
        decoder = container.streams[0].codec_context
        assert (decoder.name, decoder.pix_fmt) == ("h264", "yuv420p")
    assert written.read_bytes().index(b"moov") < written.read_bytes().index(b"mdat")  # it plays while it loads


def test_pixels_that_are_not_square_stay_so(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", Fraction(30)) as writer:
        writer.write(Frame(np.zeros((48, 48, 3), np.uint8), 0, Fraction(0), Fraction(1, 30), Fraction(4, 3)))
    assert next(read_frames(tmp_path / "a.mp4")).pixel_aspect == Fraction(4, 3)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_it_plays_in_a_browser(written, tmp_path):
    (tmp_path / "page.html").write_text(PAGE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files enable-logging=stderr" + " no-sandbox" * (os.geteuid() == 0)
    command = ["timeout", "120", "chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        result = next((line for line in browser.stderr if "RESULT" in line), "RESULT")
        browser.terminate()
    width, height, duration, *colour = map(float, result.partition("RESULT")[2].split()[:6])
    assert (width, height, duration) == (1280, 722, 1.1) and colour[::-1] == pytest.approx(COLOUR, abs=14)
