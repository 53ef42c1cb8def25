import shutil
from pathlib import Path

import pytest
from image_trees import save_all, texture
from PIL import Image

from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.shortcuts.pseudo.folder import attribute_folder, pseudo_images
from despur.shortcuts.pseudo.retrieval import retrieve_images

DATASET = Dataset(Path(), ("cow", "camel"), ("cow", "camel"), ())
COLOURS = {"red": (255, 0, 0), "dark red": (200, 0, 0), "blue": (0, 0, 255), "green": (0, 170, 0)}


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool" / "deep").mkdir(parents=True)
    for name, colour in COLOURS.items():
        Image.new("RGB", (1536, 1024), colour).save(tmp_path / "pool" / "deep" / f"{name}.png")
    shutil.copy(tmp_path / "pool" / "deep" / "red.png", tmp_path / "pool" / "copy.png")
    return tmp_path / "pool"


def best(count, root, name, attribute):
    pixels = [Image.open(path).getpixel((0, 0)) for path in pseudo_images(root, name, attribute)[:count]]
    return sorted(min(COLOURS, key=lambda colour: distance(COLOURS[colour], pixel)) for pixel in pixels)


def distance(first, second):
    return sum(abs(a - b) for a, b in zip(first, second, strict=True))


def test_each_attribute_gets_its_own_images_once_from_cached_features(real_backbone, pool, tmp_path, capsys):
    spurious = {"cow": ["the colour red", "bookshelves"], "camel": ["the colour blue", "the colour red"]}
    retrieve_images(Encoder(real_backbone), DATASET, spurious, tmp_path / "out", pool)
    assert best(2, tmp_path / "out", "cow", "the colour red") == ["dark red", "red"]
    assert best(2, tmp_path / "out", "camel", "the colour red") == ["dark red", "red"]
    assert best(1, tmp_path / "out", "camel", "the colour blue") == ["blue"]
    assert Image.open(pseudo_images(tmp_path / "out", "camel", "the colour blue")[0]).size == (768, 512)
    assert "No pseudo images of 'bookshelves'" in capsys.readouterr().err
    again = Encoder(real_backbone)
    retrieve_images(again, DATASET, spurious, tmp_path / "again", pool)
    assert again.encoded_count == 0


def test_a_test_image_in_the_pool_is_never_used(real_backbone, pool, tmp_path):
    held_out = shutil.copy(pool / "copy.png", tmp_path / "test.png")
    dataset = Dataset(tmp_path, DATASET.class_names, DATASET.class_words, (), test=(Sample(str(held_out), 0),))
    retrieve_images(Encoder(real_backbone), dataset, {"cow": ["the colour red"]}, tmp_path / "out", pool)
    assert set(best(16, tmp_path / "out", "cow", "the colour red")) & {"red", "dark red"} == {"dark red"}


def test_a_cropped_test_image_in_the_pool_is_no_candidate(encoder, tmp_path, monkeypatch):
    images = {"test.png": texture(0), "pool/crop.jpg": texture(0).crop((9, 9, 150, 110)), "pool/other.jpg": texture(1)}
    held_out, _, other = save_all(tmp_path, images)
    offered = []
    monkeypatch.setattr(
        "despur.shortcuts.pseudo.retrieval.keep_purest", lambda _, __, paths, *rest: offered.extend(paths)
    )
    dataset = Dataset(tmp_path, DATASET.class_names, DATASET.class_words, (), test=(Sample(held_out, 0),))
    retrieve_images(encoder, dataset, {"cow": ["grass"]}, tmp_path / "out", tmp_path / "pool")
    assert offered == [other]


def test_a_folder_with_images_is_left_alone(real_backbone, pool, tmp_path):
    own = attribute_folder(tmp_path / "out", "cow", "the colour red")
    own.mkdir(parents=True)
    shutil.copy(pool / "deep" / "green.png", own)
    spurious = {"cow": ["the colour red"], "camel": ["the colour red"]}
    retrieve_images(Encoder(real_backbone), DATASET, spurious, tmp_path / "out", pool)
    assert best(2, tmp_path / "out", "cow", "the colour red") == ["green"]
    assert best(2, tmp_path / "out", "camel", "the colour red") == ["dark red", "red"]


def test_an_empty_pool_is_refused(encoder, tmp_path):
    with pytest.raises(DespurError, match="holds no images"):
        retrieve_images(encoder, DATASET, {"cow": ["grass"]}, tmp_path / "out", tmp_path)
