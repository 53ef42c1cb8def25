import hashlib
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from despur.data.images import content_digest, open_image
from despur.errors import DespurError

GREY = np.tile(np.linspace(0, 200, 48).astype(np.uint8), (32, 1))
COLOUR = np.dstack([GREY, GREY[:, ::-1], np.full_like(GREY, 90)])


def assert_shows(path, expected, tolerance=0):
    image = open_image(path)
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image).astype(int) - expected).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[
            (f"a.{suffix}", "RGB")
            for suffix in ("JPG", "png", "webp", "TIFF", "bmp", "gif", "avif", "ppm", "jp2", "tga")
        ],
        ("a.jpg", "CMYK"),
        ("a.tif", "CMYK"),
        ("a.tif", "LAB"),
        ("a.png", "RGBA"),
    ],
)
def test_colour_formats(tmp_path, name, mode):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / name)
    assert_shows(tmp_path / name, COLOUR, tolerance=3)


def test_palette(tmp_path):
    colours, indices = np.unique(COLOUR.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(indices.reshape(COLOUR.shape[:2]).astype(np.uint8))
    image.putpalette(colours.tobytes())
    image.save(tmp_path / "a.png")
    assert_shows(tmp_path / "a.png", COLOUR)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("8.png", GREY),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.tif", GREY.astype(np.uint16) * 257),
        ("big-endian.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("12.png", GREY.astype(np.uint16) * 16),
        ("32.tif", GREY.astype(np.int32) * 257),
        ("float.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_greys_of_every_depth(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert_shows(tmp_path / name, GREY, tolerance=0.5)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_white(tmp_path, mode):
    image = Image.new(mode, (4, 4))
    image.save(tmp_path / "a.png", **({"transparency": 0} if mode == "P" else {}))
    assert_shows(tmp_path / "a.png", np.full((4, 4), 255))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(COLOUR, turns)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_shows(tmp_path / f"a.{suffix}", COLOUR, tolerance=3)


def test_damaged_exif_leaves_the_picture_readable(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert_shows(tmp_path / "a.png", COLOUR)


def test_a_large_jpeg_is_decoded_small_but_not_too_small(tmp_path):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "a.jpg")
    assert open_image(tmp_path / "a.jpg", min_side=224).size == (500, 250)


@pytest.mark.parametrize("kept", [0, 0.02, 0.8, None])
def test_a_broken_or_absent_file_is_named(tmp_path, kept):
    Image.fromarray(COLOUR).save(tmp_path / "whole.jpg", quality=100)
    content = (tmp_path / "whole.jpg").read_bytes()
    if kept is not None:
        (tmp_path / "cut.jpg").write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(DespurError, match=r"cut\.jpg.*remove it"):
        open_image(tmp_path / "cut.jpg")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 16_000, 16_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(DespurError, match="limit of 250,000,000 pixels"):
        open_image(tmp_path / "a.png")


def test_content_digest(tmp_path):
    content = bytes(range(256)) * 10_000
    (tmp_path / "a").write_bytes(content)
    assert content_digest(tmp_path / "a") == hashlib.sha256(content).digest()[:16]
    with pytest.raises(DespurError, match="gone"):
        content_digest(tmp_path / "gone")


def test_pillows_guard_is_left_alone_by_importing():
    code = """if True:
        from PIL import Image
        guard = Image.MAX_IMAGE_PIXELS
        import warnings, despur.data.images
        assert Image.MAX_IMAGE_PIXELS == guard
        assert not [each for each in warnings.filters if each[2] is Image.DecompressionBombWarning]
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_an_image_past_pillows_guard_is_read_and_the_guard_is_put_back(tmp_path, monkeypatch, suffix):
    Image.fromarray(COLOUR).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_shows(tmp_path / f"a.{suffix}", COLOUR)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_heic_is_read_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(COLOUR))).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    assert_shows(tmp_path / name, COLOUR, tolerance=3)
