import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps

from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.shortcuts.images import Images
from despur.shortcuts.links import find_links
from despur.shortcuts.sources.columns import from_column
from despur.shortcuts.sources.files import file_facts
from despur.shortcuts.sources.pixels import pixel_measures
from despur.shortcuts.sources.typed import typed_suspects
from despur.shortcuts.suspect import Unchecked

LABELS = [0] * 12 + [1] * 12


def photo(seed):
    """Detail at every scale and sharp edges, as photos have."""
    draw = np.random.default_rng(seed)
    layers = (
        Image.fromarray(draw.integers(0, 256, (side, side), np.uint8)).resize((224, 224), 0) for side in (5, 13, 31)
    )
    return Image.fromarray((sum(np.asarray(layer, float) for layer in layers) / 3).astype(np.uint8)).convert("RGB")


def shifted(image, gain=1.0, noise=0.0):
    pixels = np.asarray(image) * gain + np.random.default_rng(0).normal(0, noise, (224, 224, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@pytest.fixture
def linked(tmp_path, encoder):
    def words(source, change=lambda image: image, name="{}.png"):
        paths = [tmp_path / "ab"[label] / (name if label else "{}.png").format(row) for row, label in enumerate(LABELS)]
        for row, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            (change(photo(row)) if LABELS[row] else photo(row)).save(path)
        images = Images(
            Dataset(tmp_path, ("a", "b"), ("a", "b"), tuple(map(Sample, map(str, paths), LABELS, strict=True))),
            encoder,
        )
        links = find_links(list(source(images)), images.labels, torch.arange(24), 2)
        return {link.suspect.name: link.suspect.words_for(int(link.counts[1].argmax())) for link in links}

    return words


@pytest.mark.parametrize(
    ("change", "name", "word"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(2.5)), "sharpness", "blur"),
        (lambda image: shifted(image, noise=20), "noise", "image noise"),
        (lambda image: shifted(image, 0.5), "brightness", "darker image"),
        (lambda image: shifted(image, np.array([1.2, 1, 0.7])), "colour cast", "redder tint"),
        (lambda image: ImageOps.expand(image, 15, "brown"), "borders", "border"),
    ],
)
def test_each_pixel_measure_names_its_change(linked, change, name, word):
    assert linked(pixel_measures, change)[name] == [word]


def test_like_images_have_no_link(linked):
    assert linked(pixel_measures) == linked(file_facts) == {}


def test_file_facts(linked):
    assert linked(file_facts, lambda image: image.convert("L").resize((300, 150)), "clinic/{}.jpg") == {
        "image size": ["300 px"],
        "image shape": ["2 times as wide as high"],
        "file format": ["JPEG"],
        "colour mode": ["greyscale"],
        "subfolder": ["clinic"],
    }


@pytest.mark.parametrize(
    ("heading", "cells", "restates"),
    [
        ("hospital", ["Leeds", "York"], False),
        ("site", ["0", "1"], False),
        ("label_id", ["0", "1"], True),
        ("kind", ["DOG", "Cat"], True),
        ("animal", ["puppy", "kitten"], True),
        ("is_cat", ["0", "1"], True),
    ],
)
def test_a_column_that_matches_the_label_is_excused_only_if_it_says_the_same(
    real_backbone, tmp_path, heading, cells, restates
):
    dataset = Dataset(tmp_path, ("dog", "cat"), ("dog", "cat"), tuple(Sample("", label) for label in LABELS))
    suspect = from_column(heading, "test", [cells[label] for label in LABELS], Images(dataset, Encoder(real_backbone)))
    assert suspect.inherent is restates


def test_numbers_are_cut_and_ids_are_not_checked(images_of):
    images = images_of(torch.tensor(LABELS))
    ages = from_column("age", "test", ["n/a", *(f"{3 * row},5" for row in range(1, 24))], images)
    assert ages.value_names == ["3.5 to 33.5", "36.5 to 69.5"]
    assert isinstance(from_column("name", "test", [f"person {row}" for row in range(24)], images), Unchecked)


def test_an_absence_alone_is_refused(images_of):
    with pytest.raises(DespurError, match="names nothing"):
        list(typed_suspects(images_of(torch.tensor(LABELS)), ["no ruler"]))
