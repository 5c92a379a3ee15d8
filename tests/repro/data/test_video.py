"""Reading video as a player shows it."""

import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from repro.data.bit_depth import to_8_bits
from repro.data.video import read_frame, read_frames, video_facts
from repro.errors import ReproError
from tests.repro.data.videos import number_of, numbered, write_video

FAULTS = Path(__file__).parent / "video_faults"
FRAMES = [numbered(number) for number in range(50)]
NOISE = list(np.random.default_rng(0).integers(0, 255, (50, 48, 64, 3), np.uint8))
B_FRAMES = {"g": "12", "x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}


def frames_before_error(path, message):
    frames = []
    with pytest.raises(ReproError, match=message):
        frames.extend(read_frames(path))
    return frames


@pytest.mark.parametrize(("name", "count"), [("trimmed.mp4", 48), ("long_audio.mkv", 60), ("variable_rate.mp4", 40)])
def test_the_true_number_of_frames(name, count):
    frames = list(read_frames(FAULTS / name))
    assert len(frames) == video_facts(FAULTS / name).frames == count
    assert (frames[0].seconds, frames[30].seconds) == (0, 1)
    for number in (0, 31, count - 1):
        assert np.array_equal(read_frame(FAULTS / name, number), frames[number].pixels)


def test_metadata_that_is_not_utf_8(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES, prepare=lambda stream: stream.metadata.update(handler_name="Kxln"))
    assert b"Kxln" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Kxln", "Köln".encode("latin-1")))
    assert [number_of(frame.pixels) for frame in read_frames(path)] == list(range(50))


def test_a_stream_that_breaks_off_inside_a_frame():
    assert len(frames_before_error(FAULTS / "cut_short.ts", "breaks off after 30 intact")) == 30


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", B_FRAMES) for suffix in ("mp4", "mov", "mkv", "avi", "ts", "flv", "h264")),
        ("fragments.mp4", B_FRAMES | {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.avi", {"codec": "mpeg4", "bf": "2"}),
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
        ("a.mpg", {"codec": "mpeg2video", "bf": "2"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.webm", {"codec": "libvpx", "g": "12"}),
        ("a.mov", {"codec": "libx265", "pixel_format": "yuv420p10le", "g": "12", "x265-params": "log-level=none"}),
    ],
)
def test_every_format_gives_each_frame_at_its_time_in_turn_and_by_number(name, options, tmp_path):
    path = write_video(tmp_path / name, FRAMES, **options)
    frames = list(read_frames(path))
    assert [number_of(frame.pixels) for frame in frames] == [frame.number for frame in frames] == list(range(50))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(50) / 30, abs=1e-3)
    assert video_facts(path) == (64, 48, 50, 30)
    assert [number_of(read_frame(path, number)) for number in range(50)] == list(range(50))
    with pytest.raises(ReproError, match="frame 50 cannot be decoded"):
        read_frame(path, 50)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_dropped_frames_leave_gaps_in_time(name, codec, tmp_path):
    stamps = [number * number // 10 + number for number in range(50)]
    path = write_video(tmp_path / name, FRAMES, codec, stamps=stamps, g="12")
    assert [frame.seconds for frame in read_frames(path)] == pytest.approx(np.divide(stamps, 30), abs=1e-3)
    assert [number_of(read_frame(path, number)) for number in range(50)] == list(range(50))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
@pytest.mark.parametrize("between_frames", [False, True])
def test_a_file_that_was_cut_short(name, between_frames, tmp_path):
    path = write_video(tmp_path / name, NOISE, muxer={"movflags": "faststart"} if name == "a.mp4" else None, bf="0")
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux()][30]
    path.write_bytes(path.read_bytes()[: start + (0 if between_frames else 100)])
    assert len(frames_before_error(path, "breaks off after 30 intact")) == 30


def test_a_stream_that_was_cut_short_where_the_decoder_sees_no_error(tmp_path):
    path = write_video(tmp_path / "a.ts", NOISE, "libx265", **{"x265-params": "log-level=none"})
    path.write_bytes(path.read_bytes()[:-2000])
    assert 40 < len(frames_before_error(path, "breaks off")) < 50


def test_damage_in_the_middle_costs_only_those_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4", NOISE, g="1")
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][20]
    with path.open("rb+") as file:
        file.seek(start)
        file.write(bytes(size))
    frames = frames_before_error(path, r"1 frame\(s\) are damaged and were left out; the first is frame 20")
    assert [(frame.number, frame.seconds * 30) for frame in frames] == [(n, n) for n in range(50) if n != 20]


def test_joined_recordings_of_different_sizes_keep_one_size_and_one_clock(tmp_path):
    sizes = [(64, 48), (128, 96), (128, 48)]
    parts = [[numbered(10 * part + n, size) for n in range(10)] for part, size in enumerate(sizes)]
    content = b"".join(write_video(tmp_path / "part.ts", frames).read_bytes() for frames in parts)
    (tmp_path / "joined.ts").write_bytes(content)
    frames = list(read_frames(tmp_path / "joined.ts"))
    assert [(number_of(frame.pixels), frame.seconds * 30) for frame in frames] == [(n, n) for n in range(30)]
    assert {frame.pixels.shape for frame in frames} == {(48, 64, 3)}
    assert not frames[-1].pixels[:11].any()  # the wider picture is not squashed


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_upright(degrees, mirrored, tmp_path):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    path = write_video(tmp_path / "a.mov", NOISE[:2], "png", "rgb24", prepare=turn)
    upright = np.rot90(NOISE[1], degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(list(read_frames(path))[1].pixels, upright)
    assert np.array_equal(read_frame(path, 1), upright)
    assert video_facts(path)[:2] == upright.shape[1::-1]


@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
def test_colours_follow_the_stated_matrix_and_range(matrix, red, blue, full_range, bits, tmp_path):
    b, g, r = colour = np.array([40, 200, 90]) / 255
    y = red * r + (1 - red - blue) * g + blue * b
    chroma = np.array([(b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)])
    levels = [255 * y, *(128 + 255 * chroma)] if full_range else [16 + 219 * y, *(128 + 224 * chroma)]
    pixel_format, kind = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
    frame = av.VideoFrame(64, 48, pixel_format)
    for plane, level in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, kind)[:] = round(level * 2 ** (bits - 8))

    def state_colours(stream):
        for target in (stream.codec_context, frame):
            target.colorspace, target.color_range = matrix, 1 + full_range

    path = write_video(tmp_path / "a.mp4", [frame], pixel_format=pixel_format, prepare=state_colours, qp="0")
    assert next(read_frames(path)).pixels[20, 20] == pytest.approx(255 * colour, abs=3)


@pytest.mark.parametrize("pixel_format", ["gray", "gray12le", "gray16le"])
def test_grey_video_of_an_odd_size_looks_like_its_frames_as_images(pixel_format, tmp_path):
    ramp = np.arange(47 * 63).reshape(47, 63)
    counts = (ramp % 256).astype(np.uint8) if pixel_format == "gray" else (2000 + ramp // 8).astype(np.uint16)
    path = write_video(tmp_path / "a.mkv", [av.VideoFrame.from_ndarray(counts, pixel_format)], "ffv1", pixel_format)
    pixels = next(read_frames(path)).pixels
    assert np.array_equal(pixels, np.dstack([to_8_bits(counts)] * 3)) and np.ptp(pixels) > 180


@pytest.mark.parametrize("name", ["concat:a.mp4", "pipe:0.mp4", "12:30 flight.mp4", "frame%03d.mp4", "-é?#.mp4"])
def test_a_name_is_only_a_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FAULTS / "trimmed.mp4", name)
    assert video_facts(Path(name)) == (320, 320, 48, Fraction(30))


@pytest.mark.parametrize("content", ["", "not a video\n" * 200, "ffconcat version 1.0\nfile other.mp4\n"])
def test_a_file_that_is_no_video_is_refused(content, tmp_path):
    shutil.copy(FAULTS / "trimmed.mp4", tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text(content)
    assert frames_before_error(tmp_path / "a.mp4", r"a\.mp4: unreadable video: the file is empty, damaged") == []
    assert frames_before_error(tmp_path / "b.mp4", "No such file") == []
