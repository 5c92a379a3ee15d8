import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from repro.data.images import image_size, images_at_once, read_image, upright_boxes
from repro.errors import ReproError
from tests.repro.data.layouts import write, write_image

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def test_channels_are_bgr(tmp_path):
    Image.new("RGB", (3, 2), (10, 20, 30)).save(path := tmp_path / "снимок é.PNG")
    image = read_image(path)
    assert image.tolist() == [[[30, 20, 10]] * 3] * 2
    assert image.flags.writeable and image.flags.c_contiguous


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "16-bit"])
def test_other_pixel_formats_read_as_plain_colour(tmp_path, mode, suffix):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "16-bit" else Image.fromarray(GREY).convert(mode)
    image.save(path := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_image(path), np.dstack([GREY] * 3), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_image_as_a_viewer_does(tmp_path, orientation, suffix):
    path = write_image(tmp_path / f"a{suffix}", exif=exif(orientation))
    with Image.open(path) as image:
        shown = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(read_image(path)[:, :, ::-1], shown)
    assert image_size(path) == shown.size == ((40, 80) if orientation > 4 else (80, 40))


@pytest.mark.parametrize("orientation", range(5, 9))
def test_boxes_turn_with_their_pixels(tmp_path, orientation):
    pixels = np.zeros((40, 80), np.uint8)
    pixels[5:10, 20:50] = 255
    Image.fromarray(pixels).save(path := tmp_path / "a.png", exif=exif(orientation))
    rows, columns = np.nonzero(read_image(path)[:, :, 0])
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert upright_boxes(path, np.array([[20.0, 5, 50, 10]])).tolist() == [expected]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_file_is_refused(tmp_path, suffix, kept):
    content = write_image(path := tmp_path / f"cut{suffix}").read_bytes()
    with pytest.raises(ReproError, match=rf"cut\{suffix}: unreadable image"):
        read_image(write(path, content[: int(len(content) * kept)]))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, options):
    content = write_image(path := tmp_path / "a.jpg", **options).read_bytes()
    whole = read_image(path)
    for missing in (1, 2):
        np.testing.assert_array_equal(read_image(write(path, content[:-missing])), whole)
    for cut in (len(content) - 30, content.rfind(b"\xff\xd3")):
        with pytest.raises(ReproError, match="unreadable image"):
            read_image(write(path, content[: cut if cut > 0 else 900]))


@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (3, {"tile": (16, 16), "bigtiff": True, "compression": "zlib"}),
        (4, {"tile": (32, 32), "compression": "lzw", "predictor": True, "extrasamples": ["unassalpha"]}),
        (4, {"rowsperstrip": 7, "compression": "zstd", "planarconfig": "separate", "byteorder": ">"}),
        (5, {"planarconfig": "contig", "photometric": "minisblack"}),
    ],
)
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_tiffs_of_mapping_software(tmp_path, bands, options, factor):
    stored = np.random.default_rng(0).integers(0, 256, (40, 70, bands), np.uint8)
    layout = stored.transpose(2, 0, 1) if options.get("planarconfig") == "separate" else stored
    tifffile.imwrite(path := tmp_path / "map.tif", layout * factor, **{"photometric": "rgb"} | options)
    np.testing.assert_array_equal(read_image(path), stored[:, :, 2::-1], strict=True)
    assert image_size(path) == (70, 40)


@pytest.mark.parametrize(("mode", "options"), [("CMYK", {}), ("1", {}), ("RGB", {"compression": "jpeg"})])
def test_other_tiffs_read_as_pillow_shows_them(tmp_path, mode, options):
    with Image.open(write_image(tmp_path / "a.png")) as image:
        image.convert(mode).save(path := tmp_path / "a.tif", **options)
    with Image.open(path) as image:
        np.testing.assert_allclose(read_image(path)[:, :, ::-1], np.asarray(image.convert("RGB")), atol=1)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_thermal_counts_give_a_picture(tmp_path, suffix, channels):
    counts = np.dstack([np.arange(2000, 4000, dtype=np.uint16).reshape(40, 50)] * channels)
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), counts)
    image = read_image(path)
    assert image.shape == (40, 50, 3) and image[0, 0, 0] < 20 and image[-1, -1, 0] > 210


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_pillows_limit_neither_applies_nor_changes(tmp_path, monkeypatch, suffix):
    expected = read_image(path := write_image(tmp_path / f"a{suffix}"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr("repro.data.images._STRIP_PIXELS", 500)
    np.testing.assert_array_equal(read_image(path), expected)
    assert Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.parametrize("read", [read_image, image_size])
def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path, read):
    content = write_image(path := tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    write(path, content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(ReproError, match="50,000 x 50,000 pixels, and the limit is 2 gigapixels"):
        read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_large_image_is_held_only_once(tmp_path, suffix):
    side = 6000
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), np.full((side, side, 3), 90, np.uint8))
    code = (
        "import re, sys, repro.data.tiff; from repro.data.images import read_image;"
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]);"
        "before = peak(); read_image(sys.argv[1]); print(1024 * (peak() - before))"
    )
    assert 2.5 < int(subprocess.check_output([sys.executable, "-c", code, path])) / side**2 < 5.5


def test_orthomosaics_are_decoded_one_at_a_time():
    assert images_at_once([(3840, 2160)], 8) == 8
    assert images_at_once([(640, 512), (14_000, 14_000)], 8) == 1
