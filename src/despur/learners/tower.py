"""Low-rank updates to the image tower's last blocks, trained on cached activations."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.backbone.linear import FrozenLinear
from despur.data.dataset import Dataset
from despur.learners.base import Learner
from despur.learners.discriminant import Discriminant
from despur.learners.settings import LearnerSettings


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

    def squared_size(self) -> Tensor:
        """Of the update's Frobenius norm, without forming the update."""
        return ((self.down.T @ self.down) * (self.up @ self.up.T)).sum()


class TowerLearner(Learner):
    """The text vectors stay fixed, so that what the tower learns serves the names of other classes as well."""

    def __init__(self, backbone: Backbone, dataset: Dataset, text_vectors: Tensor, settings: LearnerSettings) -> None:
        super().__init__()
        self.logit_scale, self.tuned_blocks, self.settings = backbone.logit_scale, settings.tuned_blocks, settings
        self.text_vectors = text_vectors.to(backbone.device)
        self.tail = backbone.image_tower.tail(self.tuned_blocks)
        self.updates = self.tail.wrap_linears(lambda frozen: LowRank(frozen, settings.rank))
        self.discriminant = Discriminant(dataset.class_names, backbone.dim, len(dataset.train))
        self.to(backbone.device)

    def class_vectors(self) -> Tensor:
        return self.text_vectors

    def image_features(self, inputs: Tensor) -> Tensor:
        return functional.normalize(self.tail(inputs), dim=-1)

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        logits = super().logits(features, class_vectors)
        # It would fit the training images by itself, and leave the tower nothing to learn.
        return logits if self.training else logits + self.settings.discriminant * self.discriminant(features)

    def anchors(self) -> dict[str, Tensor]:
        sizes = [update.squared_size() for update in self.updates.children() if isinstance(update, LowRank)]
        return {"anchor": self.settings.anchor * torch.stack(sizes).sum()}

    def observe(self, features: Tensor, labels: Tensor) -> None:
        self.discriminant.observe(features, labels)
