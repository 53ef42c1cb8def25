import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

import despur  # noqa: F401  # it sets what torch and the hub read as they are imported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

TINY_CLIP = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 3, "width": 64, "head_width": 32, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def save_random_clip(folder, config=TINY_CLIP, seed=0, custom_text=False):
    import open_clip
    import torch
    from safetensors.torch import save_file

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        weights = (open_clip.CustomTextCLIP if custom_text else open_clip.CLIP)(**config).state_dict()
        for name, tensor in weights.items():
            if name.endswith("bias") or "ln_" in name:  # zeros and ones would hide a dropped term
                tensor += 0.05 * torch.randn_like(tensor)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config | {"custom_text": custom_text}}))
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DESPUR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return save_random_clip(tmp_path_factory.mktemp("tiny_clip"))


@pytest.fixture(scope="session")
def deep_clip(tmp_path_factory):
    """With blocks between the first and the last in both towers."""
    layers = {tower: TINY_CLIP[tower] | {"layers": 4} for tower in ("vision_cfg", "text_cfg")}
    return save_random_clip(tmp_path_factory.mktemp("deep_clip"), TINY_CLIP | layers)


@pytest.fixture(scope="session")
def backbone(tiny_clip):
    from despur.backbone.clip import load_backbone

    return load_backbone(str(tiny_clip), "cpu", "fp32")


@pytest.fixture
def encoder(backbone):
    from despur.backbone.encoder import Encoder

    return Encoder(backbone)


@pytest.fixture(scope="session")
def real_backbone():
    from despur.backbone.clip import load_backbone

    return load_backbone("ViT-B/32")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DESPUR_TEST_DATA")
    if not folder:
        pytest.skip("DESPUR_TEST_DATA does not name a folder of real datasets")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    folder, sizes = (
        tmp_path_factory.mktemp("tiny_dino"),
        {"embed_dim": 24, "depth": 2, "num_heads": 2, "patch_size": 28},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model("vit_small_patch14_reg4_dinov2", img_size=224, init_values=0.7, **sizes)
        for tensor in model.state_dict().values():
            tensor += 0.05 * torch.randn_like(tensor)
    save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def coop_data(tmp_path_factory):
    from coop_runs import make_data

    return make_data(tmp_path_factory.mktemp("coop_data"))


@pytest.fixture
def run(coop_data, tiny_clip, tmp_path):
    from coop_runs import Runs

    return Runs(coop_data, tiny_clip, tmp_path)


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    import timm

    folder = tmp_path_factory.mktemp("network")
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return f"local-dir:{folder}"
