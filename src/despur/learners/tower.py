"""Low-rank updates to the image tower's last blocks, trained on cached activations."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.linear import FrozenLinear
from despur.learners.base import Learner, Task, register_learner
from despur.learners.descriptions import DescribedSettings, described_vectors
from despur.training.discriminant import Discriminant
from despur.training.schedule import OptimSettings


class TowerSettings(DescribedSettings):
    tuned_blocks: PositiveInt = 1
    rank: PositiveInt = 8
    anchor: NonNegativeFloat = 0.03  # the weight of the updates' squared size in the loss
    discriminant: NonNegativeFloat = 0.3  # the weight of the trained classes' linear discriminant in their logits
    centring: NonNegativeFloat = 0.0  # the share of the mean training feature that other classes do not see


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


@register_learner
class TowerLearner(Learner):
    """The text vectors stay fixed, so that what the tower learns serves the names of other classes as well."""

    name, key_group, Settings = "tower", "SAS", TowerSettings
    # The discriminant counts images as they are drawn, which says nothing once groups are reweighted.
    default_options = {"discriminant": 0.0}
    default_optim = OptimSettings(name="adamw", lr=1e-3, weight_decay=0.0)
    text_vectors: Tensor

    def __init__(self, task: Task, settings: TowerSettings) -> None:
        super().__init__(task, settings)
        backbone, dataset, self.tuned_blocks = task.backbone, task.dataset, settings.tuned_blocks
        self.register_buffer("text_vectors", described_vectors(task, settings), persistent=False)
        self.tail = backbone.image_tower.tail(self.tuned_blocks)
        self.updates = self.tail.wrap_linears(lambda frozen: LowRank(frozen, settings.rank))
        self.discriminant = Discriminant(dataset.class_names, backbone.dim, len(dataset.train))

    def class_vectors(self) -> Tensor:
        return self.text_vectors

    def image_features(self, inputs: Tensor) -> Tensor:
        return functional.normalize(self.tail(inputs), dim=-1)

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        if self.training:  # the discriminant would fit the images by itself, and leave the tower nothing to learn
            return super().logits(features, class_vectors)
        # A name that lies near every image of the domain would otherwise draw the images of other names.
        centred = features - self.settings.centring * self.discriminant.foreign_centre
        return super().logits(centred, class_vectors) + self.settings.discriminant * self.discriminant(features)

    def penalties(self) -> dict[str, Tensor]:
        sizes = [update.squared_size() for update in self.updates.children() if isinstance(update, LowRank)]
        return {"anchor": self.settings.anchor * torch.stack(sizes).sum()}

    def observe(self, features: Tensor, labels: Tensor) -> None:
        self.discriminant.observe(features, labels)
