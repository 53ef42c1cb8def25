"""A classifier as an `nn.Module`, from RGB pixels between 0 and 1."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from despur.backbone.encoder import CENTRE, Encoder
from despur.backbone.frozen import keep_frozen, own_copy
from despur.backbone.object_views import ObjectBackbone
from despur.backbone.views import View
from despur.data.in_memory import InMemory
from despur.errors import DespurError
from despur.learners.base import Learner

_FILTERS = ("bicubic", "bilinear")


@dataclass(frozen=True)
class Resizing:
    """To a square, as Pillow does it to an 8-bit picture."""

    size: int
    crops: bool = False  # the short side is resized and the centre is kept; otherwise the image is squashed
    filter: str = "bicubic"

    def __call__(self, pixels: Tensor) -> Tensor:
        shortest = min(pixels.shape[2:])
        for _ in ("width", "height"):
            length = pixels.shape[3]
            if length != self.size or (self.crops and shortest != self.size):
                resized = int(self.size * length / shortest) if self.crops else self.size
                start = round((resized - self.size) / 2)
                weights = _resampling(length, resized, self.filter)[:, start : start + self.size]
                pixels = (pixels @ torch.tensor(weights, device=pixels.device)).clamp(0, 1)
                pixels = pixels + ((255 * pixels + 0.5).floor() / 255 - pixels).detach()  # gradients pass the rounding
            pixels = pixels.transpose(2, 3)
        return pixels


@lru_cache(16)
def _resampling(length: int, resized: int, filter: str) -> NDArray:
    """[length, resized]. As a product, resizing is the same in Pillow, torch and any ONNX runtime."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.asarray(identity.resize((resized, length), Image.Resampling[filter.upper()]))


class WholeLogits(nn.Module):
    """A learner with its class vectors fixed. Its size and normalisation are read off what its `pixels` does."""

    black: Tensor
    white: Tensor
    vectors: Tensor

    def __init__(self, learner: Learner, view: View, vectors: Tensor) -> None:
        super().__init__()

        def prepared(levels: NDArray) -> Tensor:
            return learner.pixels([(InMemory.of("", Image.fromarray(levels.astype(np.uint8))), view)])

        black, white = (prepared(np.full((8, 8, 3), level)) for level in (0, 255))
        size, black, white = black.shape[-1], black[:, :, :1, :1], white[:, :, :1, :1]
        noise = np.random.default_rng(0).integers(256, size=(8, 8, 3))
        seen, pixels = (prepared(noise) - black) / (white - black), torch.tensor(noise / 255).float().permute(2, 0, 1)
        self.resizing = min(
            (Resizing(size, view == CENTRE, name) for name in _FILTERS),
            key=lambda resizing: float(resizing(pixels[None]).dist(seen)),
        )
        keep_frozen(self, learner.task.device, black=black, white=white, vectors=vectors)
        self.learner = own_copy(learner)
        # The backbone's tower is no part of the learner, so it is held here, where it moves with the rest.
        uses_backbone = type(learner).from_pixels is Learner.from_pixels
        self.trunk = learner.task.backbone.image_module(learner.tuned_blocks) if uses_backbone else None
        with torch.no_grad():  # what a learner works out on first use could not be traced
            self(pixels[None].to(learner.task.device))

    def forward(self, pixels: Tensor) -> Tensor:
        learner, pixels = self.learner, self.black + self.resizing(pixels) * (self.white - self.black)
        inputs = learner.from_pixels(pixels) if self.trunk is None else self.trunk(pixels)
        return learner.logits(learner.erased(learner.image_features(inputs)), self.vectors)


class ObjectLogits(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, encoder: Encoder[ObjectBackbone], weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.resizing, self.tower = Resizing(encoder.backbone.image_size), encoder.backbone.image_module()
        keep_frozen(self, encoder.backbone.device, weight=weight, bias=bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tower(self.resizing(pixels))[:, : self.weight.shape[1]] @ self.weight.T + self.bias


class ClassifierModule(nn.Module):
    """From [images, 3, height, width] to [images, classes]. It is frozen, and gradients reach the pixels."""

    def __init__(
        self,
        views: list[WholeLogits | ObjectLogits],
        class_names: tuple[str, ...],
        temperature: float,
        probabilities: bool,
    ) -> None:
        super().__init__()
        self.views, self.resizing = nn.ModuleList(views), views[0].resizing
        self.class_names, self.temperature, self.gives_probabilities = class_names, temperature, probabilities
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Its parts stay as they are at test time."""
        super().train(False).training = mode
        return self

    def forward(self, image: Tensor) -> Tensor:
        if not (isinstance(image, Tensor) and image.is_floating_point() and image.dim() == 4 and image.shape[1] == 3):
            raise DespurError("The module takes an N×3×H×W float tensor from 0 to 1. Give anything else to predict.")
        logits = torch.stack([view(image.float()) for view in self.views]).sum(0) / self.temperature
        return logits.softmax(1) if self.gives_probabilities else logits
