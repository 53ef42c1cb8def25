import csv

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.transforms import functional

from despur.errors import DespurError
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred, blur, detect_blur_flips


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("height", "width", "kernel"), [(224, 224, 21), (128, 200, 13), (32, 32, 3), (8, 8, 3)])
def test_blur_is_the_papers_scaled_to_the_image(height, width, kernel):
    images = noise(2, 3, height, width)
    torch.testing.assert_close(blur(images), functional.gaussian_blur(images, kernel, 7 * height / 224))


def test_another_blur_may_be_chosen():
    images = noise(1, 3, 112, 112)
    torch.testing.assert_close(blur(images, sigma=10, kernel=61), functional.gaussian_blur(images, 31, 5.0))


@pytest.mark.parametrize("sigma", [0, -1, float("nan"), float("inf")])
def test_a_sigma_that_is_no_width_is_refused(sigma):
    with pytest.raises(DespurError, match="above 0"):
        blur(noise(3, 8, 8), sigma)


def test_views_of_different_blurs_are_cached_apart():
    image = functional.to_pil_image(noise(3, 64, 64))
    assert Blurred(1.0).render(image, 64) != Blurred().render(image, 64)
    assert repr(Blurred(1.0)) != repr(Blurred())


def test_the_cached_view_equals_blurring_the_backbones_pixels(backbone):
    image = functional.to_pil_image(noise(3, 8, 12)).resize((96, 64), Image.Resampling.NEAREST)
    viewed = backbone.pixels(Blurred().render(image, backbone.image_size))
    sharp = backbone.pixels(image)
    assert (viewed - blur(sharp)).abs().mean() < 0.2 * (viewed - sharp).abs().mean()


class StripeDetector(nn.Module):
    """Class 1 if the image has fine stripes or is bright. Its dropout would scramble that outside evaluation mode."""

    def __init__(self, outputs=2):
        super().__init__()
        self.dropout, self.frozen, self.outputs = nn.Dropout(0.9), nn.Dropout().eval(), outputs

    def forward(self, images):
        images = self.dropout(images)
        score = images.diff().abs().mean((1, 2, 3)) + images.mean((1, 2, 3)) - 0.6
        return torch.stack([-score, score], 1)[:, -self.outputs :]


def striped_dataset():
    """Four dark images of class 0, three bright ones of class 1, and one dark one that only its stripes give away."""
    images = torch.tensor([0.1] * 4 + [0.9] * 3 + [0.0])[:, None, None, None].repeat(1, 3, 64, 64)
    images[-1, ..., ::2] = 0.6
    return TensorDataset(images, torch.tensor([0] * 4 + [1] * 4))


@pytest.mark.parametrize("outputs", [1, 2])
def test_flags_the_image_whose_context_misleads(outputs):
    model = StripeDetector(outputs)
    flips = detect_blur_flips(model, striped_dataset(), batch_size=3)
    assert flips.groups.tolist() == [0, 0, 0, 0, 2, 2, 2, 3]
    assert flips.weights.tolist() == [1 / 4] * 4 + [1 / 3] * 3 + [1]
    assert flips.notice is None
    assert (model.training, model.dropout.training, model.frozen.training) == (True, True, False)


def test_a_blur_too_weak_to_hide_the_object_flags_nothing():
    assert not detect_blur_flips(StripeDetector(), striped_dataset(), sigma=0.5).flags.any()


class Augmenting(TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image + torch.rand(()), label


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Augmenting(*striped_dataset().tensors), "test-time transform"),
        ([(Image.new("RGB", (8, 8)), 0)], "End the transform with a tensor"),
        ([], "empty"),
    ],
)
def test_unsuitable_datasets_are_refused(dataset, message):
    with pytest.raises(DespurError, match=message):
        detect_blur_flips(StripeDetector(), dataset)


def test_the_papers_flagged_shares_give_its_recall_and_precision():
    cells = [(0, "land", 3498, 0.073), (0, "water", 184, 0.707), (1, "land", 56, 0.696), (1, "water", 1057, 0.035)]
    rows = [(label, place, index < round(share * size)) for label, place, size, share in cells for index in range(size)]
    labels, places, flags = zip(*rows, strict=True)
    lines = BlurFlips(torch.tensor(labels), torch.tensor(flags)).summary(places, ["landbird", "waterbird"])
    assert "  waterbird / land: 69.6% flagged (39 of 56)" in lines
    assert lines[-1] == "Of minority images: recall 70.4%, precision 36.7%."  # 36.6 in the paper, from unrounded shares


def test_true_groups_may_be_a_tensor_or_have_gaps():
    flips = BlurFlips(torch.tensor([0, 0, 0, 0]), torch.tensor([False, False, True, True]))
    assert flips.compare(torch.tensor([5, 5, 5, 6])).precision == 0.5
    assert flips.compare(["a", "a", None, "b"]).precision == 1
    assert len(flips.summary([None] * 4)) == 1
    with pytest.raises(DespurError, match="3 groups were given for 4 images"):
        flips.compare("abc")


@pytest.mark.parametrize(("blurred", "cause"), [([0, 1, 0], "no prediction"), ([1, 0, 0], "most predictions")])
def test_says_when_the_flags_carry_no_signal(blurred, cause):
    labels = torch.tensor([0, 1, 0])
    last_line = BlurFlips.from_predictions(labels, labels, torch.tensor(blurred)).summary("aaa")[-1]
    assert "no signal" in last_line
    assert cause in last_line


def test_saves_flags_pseudo_groups_and_weights(tmp_path):
    BlurFlips(torch.tensor([0, 0, 1]), torch.tensor([False, False, True])).save(
        tmp_path / "groups.csv", ["a", "b", "c"]
    )
    header, first, _, last = csv.reader((tmp_path / "groups.csv").read_text("utf-8-sig").splitlines())
    assert header == ["path", "label", "group", "flag", "pseudo_group", "weight"]
    assert (first, last) == (["a", "0", "steady", "0", "0", "0.5"], ["c", "1", "flipped", "1", "3", "1.0"])
