"""Taking context directions out of the features."""

import torch
from torch import Tensor
from torch.nn import functional

from despur.training.learners.base import Learner

_ERASED, _CLUE, _SCENERY = 1e4, 30.0, 100.0


def eraser(directions: Tensor, clues: Tensor | None = None, scenery: Tensor | None = None) -> Tensor:
    """[dim, dim], symmetric. It removes `directions`, and damps `clues` and the spread of `scenery`."""
    directions = functional.normalize(directions, dim=1)
    cost = torch.eye(directions.shape[1]) + _ERASED * directions.T @ directions
    if clues is not None and scenery is not None:
        cost += _CLUE * clues.T @ clues + _SCENERY * scenery
    sizes, axes = torch.linalg.eigh(cost.double())
    return (axes / sizes.sqrt() @ axes.T).float()


class Erased(Learner):
    """Any learner, with its image features multiplied by `matrix` before they meet the classes."""

    matrix: Tensor

    def __init__(self, learner: Learner, matrix: Tensor) -> None:
        super().__init__()
        self.learner, self.logit_scale, self.tuned_blocks = learner, learner.logit_scale, learner.tuned_blocks
        self.register_buffer("matrix", matrix)

    def class_vectors(self) -> Tensor:
        return self.learner.class_vectors()

    def image_features(self, inputs: Tensor) -> Tensor:
        return self.learner.image_features(inputs)

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return self.learner.logits(features @ self.matrix, class_vectors)

    def anchors(self) -> dict[str, Tensor]:
        return self.learner.anchors()

    def observe(self, features: Tensor, labels: Tensor) -> None:
        self.learner.observe(features @ self.matrix, labels)
