import json
import math
import shutil

import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file

from despur.backbone.clip import load_backbone
from despur.backbone.weights import resolve_name
from despur.errors import DespurError


def fingerprints(name):
    backbone = load_backbone(str(name), "cpu")
    return backbone.fingerprint, backbone.text_fingerprint


@pytest.fixture
def folder(tiny_clip, tmp_path):
    return shutil.copytree(tiny_clip, tmp_path / "clip")


@pytest.mark.parametrize(("key", "prefix"), [(None, ""), ("state_dict", "module."), ("model", "_orig_mod.")])
def test_a_fine_tuned_checkpoint_loads_however_it_is_named(folder, tmp_path, monkeypatch, caplog, key, prefix):
    expected, original = fingerprints(folder), folder / "open_clip_model.safetensors"
    weights = {prefix + name: tensor for name, tensor in load_file(original).items()}
    torch.save({key: weights, "epoch": 3} if key else weights, file := folder / "epoch_3.pt")
    original.unlink()
    config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    assert [fingerprints(name) for name in (folder, file, f"Tiny:{file}")] == [expected] * 3
    assert "random" not in caplog.text


def test_a_file_gets_the_activation_that_its_name_says_and_is_never_unpickled(folder, tmp_path):
    torch.save(torch.nn.Linear(1, 1), file := tmp_path / "tuned.pt")
    assert [resolve_name(f"{model}:{file}")[0] for model in ("ViT-B/32", "ViT-B-32")] == [
        "ViT-B-32-quickgelu",
        "ViT-B-32",
    ]
    with pytest.raises(DespurError, match="MODEL:FILE"):
        load_backbone(str(file))
    with pytest.raises(DespurError, match="more than tensors"):
        load_backbone(str(shutil.copy(file, folder)))
    torch.save({"other": torch.ones(1)}, folder / "tuned.pt")
    with pytest.raises(DespurError, match="does not fit"):
        load_backbone(str(folder / "tuned.pt"))


@pytest.mark.parametrize(
    ("halved", "stated", "is_quick"),
    [("proj", {}, True), ("proj", {"quick_gelu": False}, False), ("", {}, False), ("nothing", {}, False)],
    ids=["as OpenAI stores them", "config says no", "all in fp16", "all in fp32"],
)
def test_openais_weights_get_quick_gelu_where_the_config_is_silent(folder, halved, stated, is_quick):
    file, config = folder / "open_clip_model.safetensors", folder / "open_clip_config.json"
    weights = load_file(file) | {"logit_scale": torch.tensor(math.log(100))}
    save_file({name: each.half().float() if halved in name else each.clone() for name, each in weights.items()}, file)
    with_quick_gelu, settings = fingerprints(folder), json.loads(config.read_text())["model_cfg"]
    del settings["quick_gelu"]
    config.write_text(json.dumps({"model_cfg": settings | stated}))
    assert (fingerprints(folder) == with_quick_gelu) == is_quick
