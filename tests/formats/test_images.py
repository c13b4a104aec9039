"""Pictures as users save them decode to the picture."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from odgcn_cli.errors import InputError
from odgcn_cli.formats.images import from_array, image_size, list_images, locate, open_image

GREY = np.linspace(0, 255, 48).round().astype(np.uint8).reshape(6, 8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def assert_grey(picture, expected=GREY):
    assert picture.mode == "RGB"
    np.testing.assert_allclose(np.asarray(picture, int), np.dstack([expected] * 3), atol=1)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        (np.float32, 0, 1),
        (np.float32, 0, 255),
        (np.float32, 0, 65535),
        (np.float32, -1, 1),
        (np.float32, 280, 310),
        (np.int32, 0, 255),
        (np.int32, 0, 4095),
        (np.int32, 0, 65535),
        (np.int32, 0, 2**31 - 1),
        (np.int32, -1000, 3000),
        (np.uint16, 0, 65535),
        (np.uint16, 0, 255),
    ],
)
def test_deep_tiffs(dtype, black, white, tmp_path):
    Image.fromarray((black + GREY / 255 * (white - black)).astype(dtype)).save(tmp_path / "a.tif")
    assert_grey(open_image(tmp_path / "a.tif"))


def test_an_unsigned_32_bit_tiff(tmp_path):
    Image.fromarray((GREY.astype(np.uint32) << 24).view(np.int32)).save(tmp_path / "a.tif")
    signed, unsigned = (struct.pack("<HHIH", ExifTags.Base.SampleFormat, 3, 1, kind) for kind in (2, 1))
    content = (tmp_path / "a.tif").read_bytes()
    assert signed in content
    (tmp_path / "a.tif").write_bytes(content.replace(signed, unsigned))
    assert_grey(open_image(tmp_path / "a.tif"))


def test_a_dark_picture_stays_dark_and_stray_floats_change_no_others():
    assert_grey(from_array(GREY / 255 / 4), GREY / 4)
    assert_grey(from_array(GREY.astype(np.uint16) * 64), GREY // 4)
    values, expected = GREY / 255, GREY.copy()
    values[0, :4], expected[0, :4] = (np.nan, np.inf, -0.03, 1.04), (0, 255, 0, 255)
    assert_grey(from_array(values), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_rotation(orientation, pixels, name, options, tmp_path):
    picture = Image.fromarray(pixels)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / name, exif=picture.getexif(), **options)
    upright = ImageOps.exif_transpose(picture).convert("RGB")
    assert np.array_equal(open_image(tmp_path / name), upright)
    assert image_size(tmp_path / name) == upright.size == ((6, 8) if orientation > 4 else (8, 6))


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(tmp_path):
    entries = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    entries += struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 4, b"abc")  # text for a fraction
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.fromarray(COLOUR).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    assert open_image(tmp_path / "a.jpg").size == image_size(tmp_path / "a.jpg") == (6, 8)


def test_damaged_exif_does_not_hide_the_pixels(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert np.array_equal(open_image(tmp_path / "a.png"), COLOUR)
    assert image_size(tmp_path / "a.png") == (8, 6)


def test_linked_folders_are_listed_and_hidden_ones_are_not(tmp_path):
    for name in ("images/val/a.jpg", "images/.ipynb_checkpoints/a-checkpoint.jpg", "elsewhere/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "images/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "images")
    (tmp_path / "images/alias").symlink_to(tmp_path / "images/val")
    expected = [tmp_path / "images" / name for name in ("more/b.jpg", "val/a.jpg")]
    assert list_images(tmp_path / "images") == expected


def test_an_array_that_is_no_picture_is_refused():
    with pytest.raises(InputError, match=r"not \(3, 6, 8\)"):
        from_array(COLOUR.transpose(2, 0, 1))


@pytest.mark.parametrize("stored", ["cafe\u0301.png", "caf\udce9.png"], ids=["decomposed", "latin-1"])
def test_an_accent_is_found_however_it_is_stored(stored, tmp_path):
    try:
        (tmp_path / stored).touch()
    except OSError, UnicodeError:
        pytest.skip("this file system takes only UTF-8 names")
    assert locate(tmp_path, ["café.png", "café", stored]) == [tmp_path / stored] * 3
