"""What every way of tuning CLIP offers to the losses."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Learner(nn.Module, ABC):
    """A classifier in CLIP's joint space. `state_dict()` holds what was learned, in fp32, and none of CLIP."""

    logit_scale: float
    # Its inputs are the image tower's activations before this many last blocks; with 0, finished features.
    tuned_blocks: int = 0

    @abstractmethod
    def class_vectors(self) -> Tensor:
        """[classes, dim]"""

    def image_features(self, inputs: Tensor) -> Tensor:
        """[images, dim], from what `Encoder.rows(items, self.tuned_blocks)` holds."""
        return inputs

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return self.logit_scale * features @ class_vectors.T

    def anchors(self) -> dict[str, Tensor]:
        """Named penalties, already weighted, that hold the learner near zero-shot CLIP."""
        return {}

    def observe(self, features: Tensor, labels: Tensor) -> None:
        """Each training batch passes here, for what is counted rather than learned by gradient."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(self.image_features(inputs), self.class_vectors())
