"""Taking a shortcut's directions out of the features."""

import torch
from torch import Tensor
from torch.nn import functional

from despur.learners.base import Learner

# What it costs to use a direction, beside a cost of 1 for any other.
_ERASED, _DAMPED = 1000.0, 30.0
_LEAST_EVIDENCE, _MOST_SHIFTS = 4, 12


def eraser(directions: Tensor) -> Tensor:
    """[dim, dim], symmetric. It shrinks each of `directions` [k, dim] the more, the longer that is."""
    _, lengths, axes = torch.linalg.svd(directions, full_matrices=False)
    return torch.eye(directions.shape[1]) - axes.T * (1 - (1 + lengths**2).rsqrt()) @ axes


def erased(directions: Tensor) -> Tensor:
    return _ERASED**0.5 * functional.normalize(directions, dim=1)


def within_class_shifts(features: Tensor, labels: Tensor, values: Tensor) -> Tensor:
    """[k, dim]: how each value moves the features with the class held equal, where enough images show that."""
    design = functional.one_hot(values + 1)[:, 1:].float()
    in_class = functional.one_hot(labels).float()
    design -= in_class @ (in_class.T @ design / in_class.sum(0).clamp(min=1)[:, None])
    gram = design.T @ design
    evidence = gram.diag().topk(min(_MOST_SHIFTS, len(gram)))
    shifts = torch.linalg.solve(gram + 2 * torch.eye(len(gram)), design.T @ features)
    return shifts[evidence.indices[evidence.values >= _LEAST_EVIDENCE]]


def swap_directions(moves: Tensor, changes: Tensor) -> Tensor:
    """`moves` [swaps, dim] are what swapping did to features of unit spread, and `changes` to the one-hot values.

    What the changes explain is erased, along with what any swap does. The rest is damped.
    """
    design = functional.pad(changes, (0, 1), value=1.0)
    explained = design @ (design.pinverse(1e-4) @ moves)
    return torch.cat([_ERASED**0.5 * explained, _DAMPED**0.5 * moves]) / max(len(moves), 1) ** 0.5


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
