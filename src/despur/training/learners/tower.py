"""Low-rank updates to the image tower's last blocks, trained on cached activations."""

from copy import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.backbone.image_tower import ClassTokenBlock, ImageTail
from despur.backbone.linear import FrozenLinear
from despur.training.learners.base import Learner
from despur.training.learners.settings import LearnerSettings


class LowRank(nn.Module):
    """A frozen layer plus an update of low rank, which starts at zero."""

    def __init__(self, frozen: FrozenLinear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        outputs, inputs = frozen.weight.shape
        self.down = nn.Parameter(torch.randn(inputs, rank) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.frozen.dtype)
        return self.frozen(x) + x @ self.down.to(x) @ self.up.to(x)

    def then_silu(self, x: Tensor) -> Tensor:
        return functional.silu(self(x))


class TowerLearner(Learner):
    def __init__(self, backbone: Backbone, text_vectors: Tensor, settings: LearnerSettings) -> None:
        super().__init__()
        self.logit_scale, self.tuned_blocks = backbone.logit_scale, settings.tuned_blocks
        self.text_vectors = text_vectors.to(backbone.device)
        frozen = backbone.image_tower.tail(self.tuned_blocks)
        self.tail = ImageTail([copy(block) for block in frozen.blocks], frozen.final_norm, frozen.projection)
        self.updates = nn.ModuleDict()
        for number, block in enumerate(self.tail.blocks):
            for name in ("query" if isinstance(block, ClassTokenBlock) else "qkv", "out", "expand", "contract"):
                self.updates[f"{name}_{number}"] = update = LowRank(getattr(block, name), settings.rank)
                setattr(block, name, update)
        self.to(backbone.device)

    def class_vectors(self) -> Tensor:
        return self.text_vectors

    def image_features(self, inputs: Tensor) -> Tensor:
        return functional.normalize(self.tail(inputs), dim=-1)
