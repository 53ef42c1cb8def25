import os
import shutil
import threading

import numpy as np
import open_clip
import pytest
import torch
from conftest import save_random_clip
from PIL import Image

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.views import Augmented, Centre, Crop
from despur.errors import DespurError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def paths(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (120, 40, 50, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(tmp_path / f"{number}.bmp")
    return [str(tmp_path / f"{number}.bmp") for number in range(len(noise))]


@pytest.mark.parametrize("threads", [1, 2])
def test_features_equal_open_clips_in_order(encoder, tiny_clip, paths, threads):
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{tiny_clip}")
    expected = model.eval().encode_image(torch.stack([preprocess(Image.open(path)) for path in paths]), True)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    encoder.features(paths[::3])
    torch.testing.assert_close(encoder.features(paths), expected)
    assert torch.get_num_threads() == threads
    torch.set_num_threads(before)


def test_content_is_encoded_once_wherever_it_lies(encoder, backbone, paths, tmp_path):
    first = encoder.features(paths)
    later = Encoder(backbone)
    assert torch.equal(later.features([shutil.copy(paths[5], str(tmp_path / "moved.bmp"))]), first[5:6])
    assert later.encoded_count == 0


def test_an_image_changed_in_place_is_encoded_again(encoder, paths):
    first = encoder.features(paths[:2])
    stamp = os.stat(paths[0])  # noqa: PTH116
    shutil.copyfile(paths[1], paths[0])
    os.utime(paths[0], ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert torch.equal(encoder.features(paths[:1]), first[1:])


def test_other_weights_do_not_share_rows(encoder, paths, tmp_path):
    other = Encoder(load_backbone(str(save_random_clip(tmp_path / "other", seed=1)), "cpu", "fp32"))
    assert not torch.allclose(encoder.features(paths[:2]), other.features(paths[:2]))


@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_cut_off_shard_is_encoded_again(encoder, backbone, paths, cache, kept):
    expected = encoder.features(paths)
    for shard in cache.rglob("*.safetensors"):
        content = shard.read_bytes()
        shard.unlink()
        shard.write_bytes(content[: int(kept * len(content))])
    torch.testing.assert_close(Encoder(backbone).features(paths), expected)


def test_work_before_a_broken_image_is_kept(encoder, backbone, paths, tmp_path):
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.raises(DespurError, match=r"broken\.jpg"):
        encoder.features([*paths, str(tmp_path / "broken.jpg")])
    later = Encoder(backbone)
    later.features(paths)
    assert later.encoded_count < len(paths) / 2


def test_two_encoders_share_one_cache(encoder, backbone, paths):
    other = Encoder(backbone)
    halves = encoder.features(paths[:80]), other.features(paths[40:])
    assert torch.equal(encoder.features(paths), torch.cat([halves[0], halves[1][40:]]))
    assert encoder.encoded_count + other.encoded_count == len(paths)


def test_each_view_has_its_own_row(encoder, paths):
    views = [Centre(), Crop(0, 0, 0.5, 0.5), Augmented(0), Augmented(1)]
    assert len(encoder.rows([(paths[0], view) for view in views])[:].unique(dim=0)) == len(views)


def test_decoding_for_a_device_uses_several_threads_when_torch_has_one(encoder, backbone, paths, monkeypatch):
    both_decoding = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(backbone, "image_encoder", lambda blocks: lambda pixels: torch.zeros(len(pixels), 1))
    monkeypatch.setattr(backbone, "device", torch.device("meta"))
    monkeypatch.setattr(encoder, "pixels", lambda batch: torch.zeros(len(batch), both_decoding.wait()))
    assert list(map(len, encoder.encode([(path, Centre()) for path in paths]))) == [64, 56]


def test_a_run_past_the_caches_limit_gives_the_same_activations(encoder, backbone, paths, monkeypatch):
    items = [(path, Centre()) for path in paths]
    expected = torch.cat(list(Encoder(backbone).encode(items, 1)))
    monkeypatch.setenv("DESPUR_CACHE_LIMIT", "300kB")
    monkeypatch.setattr("despur.backbone.cache._MAX_SHARD_BYTES", 0)
    monkeypatch.setattr("despur.backbone.cache._MAX_BYTES_IN_MEMORY", 0)
    rows = encoder.rows(items, 1)
    assert encoder.encoded_count < len(paths)
    torch.testing.assert_close(rows[:], expected)
