import numpy as np
import pytest
import torch
from PIL import Image

from despur.backbone import encoder as encoding
from despur.backbone.encoder import WHOLE, Encoder
from despur.backbone.kept_view import KeptView
from despur.data.dataset import Dataset, Sample
from despur.shortcuts.images import Images
from despur.shortcuts.sources.pixels import pixel_measures


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("despur.data.digests._SETTLED_AFTER_NS", 0)
    paths, open_image = [], encoding.open_image
    monkeypatch.setattr(encoding, "open_image", lambda path, **size: paths.append(path) or open_image(path, **size))
    return paths


def save_noise(path, side):
    Image.fromarray(np.random.default_rng(side).integers(0, 256, (side, side, 3), dtype=np.uint8)).save(path)
    return str(path)


def test_only_large_images_are_kept_and_their_pixels_are_the_plain_views(encoder, tmp_path, opened):
    small, large = (save_noise(tmp_path / f"{side}.png", side) for side in (encoder.backbone.image_size + 1, 600))
    view, expected = KeptView(WHOLE), encoder.pixels([(small, WHOLE), (large, WHOLE)])
    opened.clear()
    for _ in range(2):
        assert torch.equal(encoder.pixels([(small, view), (large, view)]), expected)
    assert opened == [small, large, small]


def test_rows_are_shared_with_the_plain_view(encoder, backbone, tmp_path, opened):
    paths, later = [save_noise(tmp_path / "large.png", 600)], Encoder(backbone)
    assert torch.equal(encoder.features(paths, KeptView(WHOLE)), later.features(paths, WHOLE))
    assert later.encoded_count == 0


def test_a_changed_file_is_decoded_again(encoder, tmp_path, opened):
    path, view = save_noise(tmp_path / "large.png", 600), KeptView(WHOLE)
    encoder.pixels([(path, view)])
    save_noise(path, 601)
    assert torch.equal(encoder.pixels([(path, view)]), encoder.pixels([(path, WHOLE)]))


def test_memory_is_bounded(encoder, tmp_path, opened, monkeypatch):
    monkeypatch.setattr("despur.backbone.kept_view._MOST_PIXELS", 2 * encoder.backbone.image_size**2)
    paths, view = [save_noise(tmp_path / f"{side}.png", side) for side in (600, 601, 602)], KeptView(WHOLE)
    for _ in range(2):
        encoder.pixels([(path, view) for path in paths])
    assert opened == [*paths, paths[2]]


def test_a_study_decodes_a_large_image_once_for_features_and_measures(encoder, tmp_path, opened, monkeypatch):
    monkeypatch.setattr("despur.shortcuts.sources.pixels._Measurer.image_size", encoder.backbone.image_size)
    monkeypatch.setattr("despur.shortcuts.sources.pixels.measure", lambda picture: [picture.getpixel((0, 0))[0]] * 7)
    monkeypatch.setattr(Images, "has_objects", True)
    samples = tuple(Sample(save_noise(tmp_path / f"{side}.png", side), side % 2) for side in range(600, 606))
    images = Images(Dataset(tmp_path, ("a", "b"), ("a", "b"), samples), encoder)
    assert len(images.whole) == len(samples)
    assert list(pixel_measures(images))
    assert sorted(opened) == images.paths
