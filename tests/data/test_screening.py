import shutil

import numpy as np
import pytest
from image_trees import listing, save_images
from PIL import Image
from typer.testing import CliRunner

from despur.cli.main import app
from despur.data import images
from despur.data.load import load_dataset
from despur.errors import DespurError

NAMES = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(10)]


@pytest.fixture
def photos(tmp_path):
    return save_images(tmp_path, *NAMES)


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (200, 200, 3), dtype=np.uint8))


def test_damaged_images_are_left_out_and_listed(photos):
    noise(0).save(photos / "cat/half.jpg")
    content = (photos / "cat/half.jpg").read_bytes()
    (photos / "cat/half.jpg").write_bytes(content[: len(content) // 2])
    (photos / "dog/empty.png").touch()
    for _ in ("cold", "warm"):
        dataset = load_dataset(photos)
        assert list(listing(dataset)) == NAMES
        assert (
            f"2 image(s) that cannot be read: {photos / 'cat/half.jpg'}, {photos / 'dog/empty.png'}"
            in dataset.notices[0]
        )


def test_many_damaged_images_stop_the_run_and_are_all_listed(photos):
    for number in range(25):
        (photos / f"cat/page{number}.jpg").write_text("<html>")
    with pytest.raises(DespurError, match="25 of 45 images cannot be read"):
        load_dataset(photos)
    result = CliRunner().invoke(app, ["data", "check", str(photos)])
    assert (result.exit_code, result.stdout.count("problem: "), "would stop" in result.stdout) == (1, 25, True)


def test_only_changed_files_are_decoded_again(photos, monkeypatch):
    monkeypatch.setattr("despur.data.digests._SETTLED_AFTER_NS", 0)
    load_dataset(photos)
    opened, original = [], images.decode
    monkeypatch.setattr(
        images, "decode", lambda path, *more, **named: opened.append(path) or original(path, *more, **named)
    )
    assert (len(load_dataset(photos).train), opened) == (20, [])
    (photos / "cat/0.png").write_bytes(b"gone")
    assert list(listing(load_dataset(photos))) == NAMES[1:]
    assert set(opened) == {str(photos / "cat/0.png")}


def test_an_image_with_two_labels_is_used_for_neither(photos):
    shutil.copy(photos / "cat/0.png", photos / "dog/copy.png")
    shutil.copy(photos / "cat/1.png", photos / "cat/twin.png")
    noise(1).save(photos / "cat/same.png")
    noise(1).save(photos / "dog/same.bmp")
    dataset = load_dataset(photos)
    assert set(listing(dataset)) == {*NAMES[1:], "cat/twin.png"}
    assert "4 file(s) whose image has two labels" in dataset.notices[0]
    result = CliRunner().invoke(app, ["data", "check", str(photos)])
    assert (result.exit_code, result.stdout.count("Keep it in one class")) == (1, 4)


def test_images_that_differ_only_in_fine_detail_are_two_images(photos):
    blocks = np.random.default_rng(0).integers(60, 190, (64, 64)).repeat(8, 0).repeat(8, 1)
    stripes = np.resize([40, -40], (512, 512))
    for name, detail in (("cat", stripes), ("dog", stripes.T)):
        Image.fromarray((blocks + detail).astype(np.uint8)).save(photos / name / "fine.jpg", quality=95)
    assert len(load_dataset(photos).train) == 22


def test_two_rows_with_two_labels_across_splits(photos):
    rows = [f"{name},{name[:3]},train" for name in NAMES]
    (photos / "all.csv").write_text("\n".join(["path,label,split", *rows, "cat/0.png,dog,test", "cat/1.png,dog,train"]))
    dataset = load_dataset(photos / "all.csv")
    assert (list(listing(dataset)), dataset.test) == (NAMES[2:], ())


def test_a_class_that_is_a_copy_of_another_stops_the_run(photos):
    shutil.copytree(photos / "cat", photos / "kitten")
    with pytest.raises(DespurError, match=r"10 of the 10 images of 'cat' cannot be used.* in 'kitten'"):
        load_dataset(photos)
