from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from despur.attributes.looks import LOOKS, find_looks, measure_looks
from despur.backbone.encoder import Encoder
from despur.data.load import load_dataset


def tinted(*gains):
    return lambda image: Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(1.5))


def unchanged(image):
    return image


def on_a_soft_ground(image):
    ground = blurred(image)
    ground.paste(image.crop((70, 70, 150, 150)), (70, 70))
    return ground


def with_a_red_object(image):
    ground = tinted(0.6, 0.6, 0.6)(image)
    ground.paste((255, 30, 30), (50, 50, 170, 170))
    return ground


def measured(folder, *changes, count=6):
    """The looks of each class, whose images are coloured blocks with one of `changes`."""
    draw, paths = np.random.default_rng(0), []
    for change in changes:
        for _ in range(count):
            blocks = Image.fromarray(draw.integers(0, 220, (28, 28, 3), dtype=np.uint8))
            paths.append(str(folder / f"{len(paths)}.png"))
            change(blocks.resize((224, 224), Image.Resampling.NEAREST)).save(paths[-1])
    shares = measure_looks(paths, torch.arange(len(changes)).repeat_interleave(count))
    return [[look for look, share in zip(LOOKS, own, strict=True) if share] for own in shares]


@pytest.mark.parametrize(
    ("change", "look"),
    [
        (blurred, "blur"),
        (lambda image: image.resize((56, 56)), "blur"),
        (tinted(1.1, 0.8, 0.8), "red tint"),
        (tinted(0.7, 1.0, 0.7), "green tint"),
        (tinted(0.8, 0.8, 1.15), "blue tint"),
        (tinted(1.0, 1.0, 0.7), "yellow tint"),
    ],
)
def test_a_look_is_named_in_its_class_alone(tmp_path, change, look):
    assert measured(tmp_path, unchanged, change) == [[], [look]]


@pytest.mark.parametrize("change", [on_a_soft_ground, with_a_red_object, lambda image: Image.new("RGB", image.size)])
def test_what_is_not_in_the_whole_picture_is_no_look(tmp_path, change):
    assert measured(tmp_path, unchanged, change) == [[], []]


def test_a_look_must_set_enough_classes_apart(tmp_path):
    assert not any(measured(tmp_path, blurred, blurred))
    assert not any(measured(tmp_path, blurred, lambda image: Image.new("RGB", image.size, "navy")))
    assert not any(measured(tmp_path, blurred, *[unchanged] * 10))
    assert not any(measured(tmp_path, blurred, unchanged, count=3))


def test_a_look_that_is_the_class_is_no_shortcut(real_data, real_backbone, tmp_path):
    birds = load_dataset(real_data / "waterbirds")
    for label, name in enumerate(birds.class_names):
        (tmp_path / name).mkdir()
        for number, sample in enumerate([each for each in birds.train if each.label == label][::90][:8]):
            (blurred if label else unchanged)(Image.open(sample.path)).save(tmp_path / name / f"{number}.png")
    dataset, encoder, core = load_dataset(tmp_path), Encoder(real_backbone), {"landbird": [], "waterbird": []}
    assert find_looks(encoder, dataset, core) == {"landbird": {}, "waterbird": {"blur": 1.0}}
    assert not any(find_looks(encoder, dataset, core | {"waterbird": ["blur"]}).values())
    assert not any(find_looks(encoder, replace(dataset, class_words=("sharp bird", "blurry bird")), core).values())
