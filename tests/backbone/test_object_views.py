import pytest
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import normalize

from despur.backbone.clip import load_backbone
from despur.backbone.object_views import load_object_backbone, object_patches, surrounding_patches
from despur.errors import DespurError


@pytest.fixture(scope="module")
def dino(tiny_dino):
    return load_object_backbone(str(tiny_dino), torch.device("cpu"), torch.float32)


def test_each_view_equals_timms_model_on_those_patches_alone(dino):
    pixels, model = torch.rand(3, 3, 224, 224, generator=torch.Generator().manual_seed(0)), dino.finder
    views = dino.split(dino.image_encoder()(pixels))
    tokens = model._pos_embed(model.patch_embed(normalize(pixels, *map(model.pretrained_cfg.get, ("mean", "std")))))

    def stock(kept):
        chosen = torch.cat([tokens[:, :5], tokens[:, 5:].take_along_dim(kept[:, :, None], 1)], 1)
        return functional.normalize(model.norm(model.blocks(chosen))[:, 0], dim=1)

    torch.testing.assert_close(views.object, stock(object_patches(views.attention)))
    torch.testing.assert_close(views.surroundings, stock(surrounding_patches(views.attention)))


def test_the_surroundings_keep_away_from_the_object():
    attention = torch.zeros(16, 16)
    attention[:7, :8] = 1
    rows, columns = torch.unravel_index(surrounding_patches(attention.view(1, -1))[0], (16, 16))
    assert ((rows > 9) | (columns > 10)).all()


def test_an_unknown_object_backbone_is_named():
    with pytest.raises(DespurError, match="resnet18"):
        load_object_backbone("resnet18", torch.device("cpu"), torch.float32)


def test_real_siglip_2_equals_open_clips():
    backbone = load_backbone("ViT-B-16-SigLIP2", "cpu", "fp32")
    pixels = backbone.pixels(Image.new("RGB", (50, 70), "red"))[None]
    texts = ["A red square.", "a blue square"]
    image, words = backbone.image_encoder()(pixels), backbone.encode_texts(texts)
    torch.testing.assert_close(image, backbone.model.encode_image(pixels, normalize=True), atol=1e-4, rtol=0)
    expected = backbone.model.encode_text(backbone.tokenizer(texts), normalize=True)
    torch.testing.assert_close(words, expected, atol=1e-4, rtol=0)
    assert (image @ words.T).argmax() == 0
