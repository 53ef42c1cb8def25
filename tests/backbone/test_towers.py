import open_clip
import pytest
import torch
from conftest import TINY_CLIP, save_random_clip
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from despur.backbone.clip import load_backbone
from despur.backbone.weights import resolve_name
from despur.errors import DespurError

WORDS = st.lists(st.sampled_from(["bird", "a", "F/A-18", "photo", "of", "!", "sea lake"]), max_size=40).map(" ".join)


@pytest.fixture(scope="module")
def stock(tiny_clip):
    return open_clip.create_model(f"local-dir:{tiny_clip}").eval()


@given(st.lists(WORDS, min_size=1, max_size=20), WORDS)
def test_text_features_equal_open_clips(backbone, stock, endings, prefix):
    texts = [f"{prefix} {ending}" for ending in endings]
    expected = stock.encode_text(backbone.tokenizer(texts), normalize=True)
    torch.testing.assert_close(backbone.encode_texts(texts), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("classes", [3, 150])
def test_context_gradients_equal_open_clips(backbone, stock, classes):
    tokens = backbone.tokenizer([f"X X X X {'big ' * (n % 5)}thing {n}." for n in range(classes)])
    generator = torch.Generator().manual_seed(0)
    context = (0.02 * torch.randn(4, 32, generator=generator)).requires_grad_()
    upstream = torch.randn(classes, 32, generator=generator)

    def with_context(embeddings):
        return torch.cat([embeddings[:, :1], context.expand(classes, -1, -1), embeddings[:, 5:]], 1)

    with stock.token_embedding.register_forward_hook(lambda module, args, output: with_context(output)):
        expected = stock.encode_text(tokens)
    tower = backbone.text_tower
    actual = tower(with_context(tower.embed(tokens)), tower.pack([row[row > 0].tolist() for row in tokens]))

    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(output, context, upstream)[0] for output in (actual, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()


@pytest.mark.parametrize("tuned_blocks", [1, 2, 3])
def test_trunk_and_tail_equal_open_clips_image_tower(backbone, stock, tuned_blocks):
    pixels = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    tower = backbone.image_tower
    actual = tower.tail(tuned_blocks)(tower.trunk(pixels, tuned_blocks))
    torch.testing.assert_close(actual, stock.encode_image(pixels), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"quick_gelu": False},
        {"vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "head_width": 8}},
        {"text_cfg": TINY_CLIP["text_cfg"] | {"no_causal_mask": True, "pool_type": "last"}},
    ],
    ids=["gelu", "resnet", "bidirectional text"],
)
def test_other_architectures_equal_open_clip(tmp_path, change):
    folder = save_random_clip(tmp_path, TINY_CLIP | change)
    ours, theirs = load_backbone(str(folder), "cpu", "fp32"), open_clip.create_model(f"local-dir:{folder}").eval()
    pixels, texts = torch.randn(2, 3, 32, 32), ["a bird", "a lake at dawn"]
    torch.testing.assert_close(ours.image_encoder()(pixels), theirs.encode_image(pixels, normalize=True))
    torch.testing.assert_close(ours.encode_texts(texts), theirs.encode_text(ours.tokenizer(texts), normalize=True))


def test_real_weights_in_the_default_precision_agree_with_open_clip(real_backbone):
    texts = ["a photo of a heron.", "a photo of a bamboo forest."]
    pixels = functional.interpolate(torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)), 224)
    stock = real_backbone.model
    assert (real_backbone.encode_texts(texts) * stock.encode_text(real_backbone.tokenizer(texts), True)).sum(
        1
    ).min() > 0.999
    features = real_backbone.image_encoder()(pixels.to(real_backbone.device)).cpu()
    assert (features * stock.encode_image(pixels, True)).sum(1).min() > 0.999


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ViT-B/16", ("ViT-B-16-quickgelu", "openai")),
        ("vit-b/32", ("ViT-B-32-quickgelu", "openai")),
        ("RN50", ("RN50-quickgelu", "openai")),
        ("ViT-L/14@336px", ("ViT-L-14-336-quickgelu", "openai")),
        ("ViT-B-32:laion2b_s34b_b79k", ("ViT-B-32", "laion2b_s34b_b79k")),
    ],
)
def test_a_name_brings_its_activation(name, expected):
    assert resolve_name(name) == expected


def test_unknown_names_and_folders_without_weights_are_refused(tmp_path, tiny_clip):
    (tmp_path / "open_clip_config.json").write_bytes((tiny_clip / "open_clip_config.json").read_bytes())
    for name in ("ViT-Z/1", "ViT-B/16:nobody", str(tmp_path)):
        with pytest.raises(DespurError, match="backbone"):
            load_backbone(name)


def test_a_failing_tokenizer_is_not_blamed_on_the_network(tiny_clip, monkeypatch):
    monkeypatch.setattr(open_clip, "get_tokenizer", lambda name: 1 / 0)
    with pytest.raises(DespurError, match="its tokenizer did not"):
        load_backbone(str(tiny_clip))
