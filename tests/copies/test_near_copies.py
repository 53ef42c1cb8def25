import random

import numpy as np
import pytest
from image_trees import save_all, texture
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from despur.copies import neighbours, search
from despur.copies.search import near_copies

EDITS = {
    "re-saved": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "stretched": lambda image: image.resize((200, 200)),
    "mirrored": ImageOps.mirror,
    "on its side": lambda image: image.rotate(90, expand=True),
    "tilted": lambda image: image.rotate(7, Image.Resampling.BICUBIC).crop((10, 10, 150, 110)),
    "cropped at a corner": lambda image: image.crop((0, 0, 128, 96)),
    "cropped square and mirrored": lambda image: ImageOps.mirror(ImageOps.fit(image, (96, 96))),
    "letterboxed": lambda image: ImageOps.pad(image, (160, 160)),
    "grey and darker": lambda image: ImageEnhance.Brightness(image.convert("L")).enhance(0.7),
}


def groups_of(folder, images, suffix="jpg"):
    return near_copies(save_all(folder, {f"{row}.{suffix}": image for row, image in enumerate(images)})).tolist()


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_joins_its_original_and_no_other(tmp_path, edit):
    originals = [texture(seed) for seed in range(8)]
    files = save_all(tmp_path, {f"{row}.png": image for row, image in enumerate(originals)})
    files += save_all(tmp_path, {f"{row}.jpg": EDITS[edit](image) for row, image in enumerate(originals)}, quality=60)
    groups = near_copies(files).tolist()
    assert groups[:8] == groups[8:]
    assert len(set(groups)) == 8


def test_the_frames_of_a_video_are_one_group_though_its_ends_share_nothing(tmp_path):
    frames = []
    for video in range(2):
        scene = texture(video, (400, 300))
        for step in range(24):
            frames.append(scene.crop((8 * step, 2 * step, 8 * step + 180, 2 * step + 135)))
            frames[-1].paste(texture(9, (20, 20)), (6 * step, 60))  # something that moves
    groups = groups_of(tmp_path, frames)
    assert groups == [groups[0]] * 24 + [groups[24]] * 24
    assert groups[0] != groups[24]


def test_many_close_copies_do_not_hide_a_crop(tmp_path):
    views = texture(0), texture(0).crop((20, 10, 150, 110))
    files = [
        save_all(tmp_path, {f"{n}-{q}.jpg": view}, quality=q)[0] for n, view in enumerate(views) for q in range(80, 92)
    ]
    assert len(set(near_copies(files))) == 1


def test_one_layout_with_other_detail_is_no_copy(tmp_path):
    layout = texture(0).resize((6, 6)).resize((160, 120), Image.Resampling.BICUBIC)
    images = [Image.blend(layout, texture(seed), 0.25) for seed in range(1, 31)]
    for image in images:
        ImageDraw.Draw(image).text((10, 10), "ST MARY'S", "white", font_size=22)
    assert len(set(groups_of(tmp_path, images))) == 30


@pytest.mark.parametrize(("grain", "square"), [(1.5, 0), (4, 120)])
def test_tiles_that_differ_only_in_their_grain_are_no_copies(tmp_path, grain, square):
    noise = np.random.default_rng(0).normal(0, grain, (40, 64, 64, 1))
    noise[:, 20:44, 20:44] += square
    images = [Image.fromarray((each + np.array([30, 60, 90])).astype(np.uint8)) for each in noise]
    images += [Image.new("RGB", (64, 64), (30, 60, 90 + step)) for step in range(5)]
    assert len(set(groups_of(tmp_path, images, "png"))) == 45


def test_a_plain_drawing_matches_only_in_place_and_in_colour(tmp_path):
    def drawn(circle, corners, colour):
        image = Image.new("RGB", (128, 128), "white")
        ImageDraw.Draw(image).regular_polygon(circle, corners, 0, colour, "black", 2)
        return image

    circles = [(50 + 4 * step, 70 - 2 * step, 22 + 3 * step) for step in range(6)]
    images = [
        drawn(circle, corners, colour) for circle in circles for corners in (4, 40) for colour in ("red", "green")
    ]
    groups = groups_of(tmp_path, [*images, images[0].resize((192, 192))])
    assert len(set(groups)) == 24
    assert groups[-1] == groups[0]


def test_copies_are_found_across_blocks_with_a_few_comparisons_an_image(tmp_path, monkeypatch):
    compared, compare = [], search.same_picture
    monkeypatch.setattr(neighbours, "_BLOCK", 128)
    monkeypatch.setattr(search, "same_picture", lambda *pair: compared.append(len(pair[0])) or compare(*pair))
    originals = [texture(seed) for seed in range(100, 220)]
    groups = groups_of(tmp_path, originals + [image.crop((8, 4, 156, 116)) for image in originals[:20]])
    assert (groups[:20], len(set(groups))) == (groups[120:], 120)
    assert sum(compared) < 5 * len(groups)


def test_only_new_files_are_decoded_and_order_does_not_matter(tmp_path, monkeypatch):
    files = save_all(tmp_path, {f"{seed}.png": texture(seed) for seed in range(300, 306)})
    before = dict(zip(files, near_copies(files).tolist(), strict=True))
    decoded, decode = [], search.open_image
    monkeypatch.setattr(search, "open_image", lambda path, side: decoded.append(path) or decode(path, side))
    random.Random(0).shuffle(files)
    assert near_copies(files).tolist() == [before[file] for file in files]
    new = save_all(tmp_path, {"new.jpg": texture(300)})
    assert len(set(near_copies(files + new))) == 6
    assert decoded == new


def test_damaged_files_match_nothing(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jpg").write_text(name)
    assert sorted(near_copies([str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg")])) == [0, 1]
