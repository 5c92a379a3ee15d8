import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from repro.data.images import image_size, read_image, upright_boxes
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


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_file_is_refused(tmp_path, suffix, kept):
    content = write_image(path := tmp_path / f"cut{suffix}").read_bytes()
    with pytest.raises(ReproError, match=rf"cut\{suffix}: unreadable image"):
        read_image(write(path, content[: int(len(content) * kept)]))


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(GREY.astype(np.float32)).save(path := tmp_path / "a.tif")
    with pytest.raises(ReproError, match="32-bit"):
        read_image(path)
