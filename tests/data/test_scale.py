import copy
import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
from image_trees import save_all, texture
from PIL import Image

from despur.data.images import content_digest, open_image, picture_digest, scale_of, scaled
from despur.data.load import load_dataset
from despur.data.scale import Scale
from despur.errors import DespurError

# The second class is half as bright, which a scale for each image would hide.
NAMES = [f"{'ab'[number % 2]}/{number}" for number in range(12)]
COLOURS = {name: np.asarray(texture(seed, (48, 40)), float) / (1 + seed % 2) for seed, name in enumerate(NAMES)}
GREYS = {name: values[..., 0] for name, values in COLOURS.items()}


def shown(root):
    paths = {sample.path[len(str(root)) + 1 :].split(".")[0]: sample.path for sample in load_dataset(root).train}
    return {name: np.asarray(open_image(path), float) for name, path in paths.items()}


def assert_on_one_scale(root, expected, skipped=2):
    """One straight line takes the original values of all images to what is shown."""
    pictures = shown(root)
    before = np.concatenate([np.atleast_3d(expected[name])[skipped:].ravel() for name in expected])
    after = np.concatenate(
        [pictures[name][skipped:, :, : np.atleast_3d(expected[name]).shape[2]].ravel() for name in expected]
    )
    gain, offset = np.polyfit(before, after, 1)
    assert 0.5 < gain < 1.1
    assert np.abs(gain * before + offset - after).mean() < 0.6


def with_corner(values, value, size=(1, 1)):
    values[: size[0], : size[1]] = value
    return values


GREY_FORMS = {
    "floats to 2": lambda grey, n: (grey / 120).astype(np.float32),
    "tiny floats": lambda grey, n: (grey * 1e-7).astype(np.float32),
    "signed floats": lambda grey, n: (grey / 40 - 3).astype(np.float32),
    "doubles": lambda grey, n: grey * 3.5,
    "holes": lambda grey, n: with_corner((grey / 255).astype(np.float32), (np.nan, np.inf, -9999)[n % 3], (2, 48)),
    "10 bits": lambda grey, n: (grey * 4).astype(np.uint16),
    "hot pixels": lambda grey, n: with_corner((grey * 16).astype(np.uint16), [60000, 41000] if n % 4 else 0, (1, 2)),
    "saturated label": lambda grey, n: with_corner((grey * 16).astype(np.uint16), 65535 * (n % 3 == 0), (2, 48)),
    "thermal": lambda grey, n: (29000 + grey * 6).astype(np.uint16),
    "Hounsfield": lambda grey, n: (grey * 8 - 1000).astype(np.int16),
}


def save_tiffs(root, arrays, **options):
    for name, values in arrays.items():
        (root / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(root / f"{name}.tif", values, **options)


@pytest.mark.parametrize("form", GREY_FORMS)
def test_deep_greys_share_a_scale(tmp_path, form):
    save_tiffs(tmp_path, {name: GREY_FORMS[form](grey, n) for n, (name, grey) in enumerate(GREYS.items())})
    assert_on_one_scale(tmp_path, GREYS)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<f4"])
@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_deep_colour_tiffs(tmp_path, dtype, planes, compression):
    arrays = {name: np.moveaxis(12 * values, 2, 0 if planes else 2).astype(dtype) for name, values in COLOURS.items()}
    layout = "separate" if planes else "contig"
    save_tiffs(tmp_path, arrays, photometric="rgb", planarconfig=layout, compression=compression)
    assert_on_one_scale(tmp_path, COLOURS)


def test_twelve_bits_in_a_colour_png(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    for name, values in COLOURS.items():
        rows = b"".join(b"\0" + row.tobytes() for row in (values * 16).astype(">u2"))
        chunks = b"IHDR" + struct.pack(">IIBBBBB", 48, 40, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert_on_one_scale(tmp_path, COLOURS)


def test_floats_integers_and_ordinary_images_in_one_set(tmp_path):
    forms = [lambda grey: (grey / 255).astype(np.float32), lambda grey: (grey * 257).astype(np.uint16), np.uint8]
    save_tiffs(tmp_path, {name: forms[n % 3](grey) for n, (name, grey) in enumerate(GREYS.items())})
    assert_on_one_scale(tmp_path, GREYS)


def test_one_wild_image_does_not_darken_the_others(tmp_path):
    save_tiffs(
        tmp_path, {name: grey.astype(np.float32) for name, grey in (GREYS | {"a/wild": GREYS["a/0"] * 99}).items()}
    )
    assert_on_one_scale(tmp_path, GREYS)


def test_many_bands_are_refused(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.ones((8, 8, 13), np.uint16), photometric="minisblack", planarconfig="contig"
    )
    with pytest.raises(DespurError, match="has 13 bands"):
        open_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("inks", "backdrop"), [(["black"], 255), (["white"], 0), (["black", "white"], 128)])
def test_ink_shows_on_one_backdrop_for_the_set(tmp_path, inks, backdrop):
    images = {f"{name}.png": Image.new("RGBA", (48, 40), inks[n % len(inks)]) for n, name in enumerate(NAMES)}
    for image, grey in zip(images.values(), GREYS.values(), strict=True):
        image.putalpha(Image.fromarray(with_corner(np.uint8(grey > grey.mean()) * 255, 0)))
    save_all(tmp_path, images)
    assert {picture[0, 0, 0] for picture in shown(tmp_path).values()} == {backdrop}
    assert min(picture.std() for picture in shown(tmp_path).values()) > 50


def test_the_scale_is_in_the_key_of_only_those_images_that_it_changes(tmp_path):
    images = {"plain.png": texture(0), "deep.png": Image.fromarray(np.uint16(GREYS["a/0"]))}
    plain, deep, clear = save_all(tmp_path, images | {"clear.png": texture(0).convert("RGBA")})
    scales = Scale(), Scale({"integer": (0, 255)}, 0), Scale({"integer": (0, 4095)}, 128), Scale.from_json(None)
    assert {picture_digest(scaled(plain, scale)) for scale in scales} == {content_digest(plain)}
    assert [len({picture_digest(scaled(path, scale)) for scale in scales}) for path in (deep, clear)] == [4, 4]


def test_a_scale_survives_saving_and_copying():
    scale = Scale({"float": (-1.5, 2.0)}, 0)
    assert Scale.from_json(json.loads(json.dumps(scale.as_json()))) == scale
    assert scale_of(copy.deepcopy(scaled("a.tif", scale))) == scale


def test_models_of_format_1_see_what_they_were_trained_on(tmp_path):
    (path,) = save_all(tmp_path, {"a.tif": Image.fromarray(np.float32([[0, 1.2, 2, 200]]))})
    assert np.asarray(open_image(scaled(path, Scale.from_json(None))))[0, :, 0].tolist() == [0, 1, 2, 200]
