"""The towers as ordinary modules."""

import re
from copy import deepcopy
from pathlib import Path

import onnxruntime
import pytest
import torch
from conftest import TINY_CLIP, save_random_clip
from torch import nn

import despur
from despur.backbone.clip import load_backbone
from despur.backbone.linear import FrozenLinear
from despur.backbone.object_views import load_object_backbone
from despur.backbone.onednn import has_kernels_for, softmax

CPU = torch.device("cpu")
RESNET = {"vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "head_width": 8}}
SIGLIP = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "map", "timm_proj": "none"},
    "text_cfg": TINY_CLIP["text_cfg"] | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True},
}


class Scaled(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen, self.gain = frozen, nn.Parameter(torch.tensor(1.1))

    def forward(self, x):
        return self.gain * self.frozen(x)


class Tuned(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.trunk, self.tail = backbone.image_module(2), backbone.image_tower.tail(2)
        self.updates = self.tail.wrap_linears(Scaled)

    def forward(self, pixels):
        return self.tail(self.trunk(pixels))


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return load_backbone(
        str(save_random_clip(tmp_path_factory.mktemp("siglip"), SIGLIP, custom_text=True)), CPU, "fp32"
    )


@pytest.fixture(scope="module", params=["tuned", "resnet", "siglip", "object"])
def tower(request, backbone, tmp_path_factory):
    """A maker of the module, and some pixels for it."""
    if request.param == "resnet":
        folder = save_random_clip(tmp_path_factory.mktemp("resnet"), TINY_CLIP | RESNET)
        backbone = load_backbone(str(folder), CPU, "fp32")
    elif request.param == "siglip":
        backbone = request.getfixturevalue("siglip")
    elif request.param == "object":
        backbone = load_object_backbone(str(request.getfixturevalue("tiny_dino")), CPU, torch.float32)
    pixels = torch.rand(5, 3, backbone.image_size, backbone.image_size, generator=torch.Generator().manual_seed(0))
    return (lambda: Tuned(backbone)) if request.param == "tuned" else backbone.image_module, pixels


def test_a_tower_moves_copies_and_trains_without_changing_the_backbone(tower):
    make, pixels = tower
    expected, module = make()(pixels), make()
    assert all(name.endswith("gain") for name in [*module.state_dict(), *dict(module.named_parameters())])
    copied = deepcopy(module).train()
    moved = module.to("meta")(pixels.to("meta"))
    assert (moved.shape, moved.device.type) == (expected.shape, "meta")
    assert torch.equal(copied(pixels), expected)
    assert torch.equal(make()(pixels), expected)


def test_a_tower_exports_to_onnx_for_any_batch_size(tower):
    make, pixels = tower
    module = make().eval()
    program = torch.onnx.export(
        module, (pixels[:2],), input_names=["x"], dynamic_shapes=[{0: "images"}], optimize=False, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (pixels[:1], pixels):
        actual = torch.from_numpy(session.run(None, {"x": batch.numpy()})[0])
        torch.testing.assert_close(actual, module(batch), atol=1e-4, rtol=1e-4)


def test_a_timm_tower_equals_open_clips(siglip):
    pixels = torch.randn(2, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(siglip.image_module()(pixels), siglip.model.encode_image(pixels, normalize=True))


def test_text_towers_move_and_export(backbone, siglip):
    tokens, causal = backbone.tokenizer(["a bird", "a lake at dawn", "a"]), backbone.text_tower
    packing = causal.pack([row[row > 0].tolist() for row in tokens])
    exported = torch.export.export(causal, (causal.embed(tokens), packing)).module()
    torch.testing.assert_close(exported(causal.embed(tokens), packing), backbone.model.encode_text(tokens))
    assert causal.to("meta").encode(tokens).is_meta
    assert backbone.text_tower.device == CPU

    padded = deepcopy(siglip._padded_text_tower)
    exported = torch.export.export(padded, (tokens[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    torch.testing.assert_close(exported(tokens), siglip.model.encode_text(tokens))
    assert padded.to("meta")(tokens).is_meta
    assert causal.state_dict() == padded.state_dict() == {}


def test_wrapped_layers_are_saved_once_and_a_copy_has_its_own(backbone):
    tuned, pixels = Tuned(backbone), torch.ones(1, 3, 32, 32)
    names = "qkv_0", "out_0", "expand_0", "contract_0", "query_1", "out_1", "expand_1", "contract_1"
    assert list(tuned.state_dict()) == [f"updates.{name}.gain" for name in names]
    copied = deepcopy(tuned)
    copied.load_state_dict(dict.fromkeys(tuned.state_dict(), torch.tensor(1.0)))
    torch.testing.assert_close(copied(pixels), backbone.model.encode_image(pixels))
    assert not torch.allclose(tuned(pixels), copied(pixels), atol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("activation", [nn.Identity(), nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.ReLU()], ids=str)
def test_packed_products_and_their_gradients_equal_the_public_ones(dtype, tolerance, activation, monkeypatch):
    torch.manual_seed(0)
    layer = FrozenLinear(torch.randn(40, 24) / 5, torch.randn(40), CPU, dtype)
    if not has_kernels_for(layer.weight):
        pytest.skip("This processor has no packed product")
    x, upstream = torch.randn(3, 7, 24), torch.randn(3, 7, 40, dtype=dtype)

    def results():
        tracked = x.clone().requires_grad_()
        output = layer.then(activation, tracked)
        return layer(x), layer.then(activation, x), output, *torch.autograd.grad(output, tracked, upstream)

    packed = results()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not has_kernels_for(layer.weight)
    torch.testing.assert_close(packed, results(), atol=tolerance, rtol=tolerance)


def test_onednns_softmax_equals_torchs():
    scores = 8 * torch.randn(2, 3, 37, 37, generator=torch.Generator().manual_seed(0))
    scores = scores.masked_fill(torch.ones(37, 37).triu(1).bool(), -torch.inf).bfloat16()
    torch.testing.assert_close(softmax(scores), scores.softmax(-1), atol=1e-30, rtol=2**-7)


def test_one_file_uses_torchs_private_operators():
    private = re.compile(r"torch(\.ops\b|(\.\w+)*\._[a-zA-Z])")
    files = Path(despur.__file__).parent.rglob("*.py")
    found = [file for file in files if private.search(file.read_text())]
    # The readers of users' models look at the operators that those call, and compute nothing of despur's own.
    assert [file.name for file in found if file.parent.name != "formats"] == ["onednn.py"]
