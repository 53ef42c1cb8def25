"""A linear head on frozen features that starts as, and is held near, the zero-shot classifier."""

import torch
from torch import Tensor, nn

from despur.backbone.names import BEST_BACKBONE
from despur.learners.base import Learner, Task, register_learner
from despur.learners.descriptions import DescribedSettings, described_vectors
from despur.training.schedule import OptimSettings

_PENALTY = 1e-4


@register_learner
class AnchoredHead(Learner):
    name, key_group, Settings = "head", "SAS", DescribedSettings
    cannot = {"new classes": "it has weights of its own for each class"}
    default_backbone, is_convex, frozen_towers = BEST_BACKBONE, True, ("image",)
    default_optim = OptimSettings(name="adam", lr=3e-4, weight_decay=0.0)
    zero_shot_vectors: Tensor

    def __init__(self, task: Task, settings: DescribedSettings) -> None:
        super().__init__(task, settings)
        shape = len(task.dataset.class_names), task.backbone.dim
        start = torch.zeros(shape) if task.is_restored else described_vectors(task, settings)
        self.register_buffer("zero_shot_vectors", start, persistent=False)
        self.vectors = nn.Parameter(start.clone())
        self.bias = nn.Parameter(torch.zeros(len(start)))

    def class_vectors(self) -> Tensor:
        return self.vectors

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return super().logits(features, class_vectors) + self.logit_scale * self.bias

    def penalties(self) -> dict[str, Tensor]:
        moved = self.logit_scale * (self.vectors - self.zero_shot_vectors)
        return {"anchor": _PENALTY / 2 * moved.square().sum()}
