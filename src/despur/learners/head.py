"""A linear head on frozen features that starts as, and is held near, the zero-shot classifier."""

import torch
from torch import Tensor, nn

from despur.learners.base import Learner


class AnchoredHead(Learner):
    def __init__(self, zero_shot_vectors: Tensor, logit_scale: float, penalty: float = 1e-4) -> None:
        super().__init__()
        self.logit_scale, self.penalty = logit_scale, penalty
        self.zero_shot_vectors = zero_shot_vectors
        self.vectors = nn.Parameter(zero_shot_vectors.clone())
        self.bias = nn.Parameter(torch.zeros_like(zero_shot_vectors[:, 0]))

    def class_vectors(self) -> Tensor:
        return self.vectors

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return super().logits(features, class_vectors) + self.logit_scale * self.bias

    def anchors(self) -> dict[str, Tensor]:
        moved = self.logit_scale * (self.vectors - self.zero_shot_vectors.to(self.vectors))
        return {"anchor": self.penalty / 2 * moved.square().sum()}
