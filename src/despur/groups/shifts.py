"""How each context moves an image's features.

Between classes the shift is measured precisely, but mixed up with what the classes are. Within classes it is clean,
but needs images that go against the shortcut. Clues say roughly where it points. A Gaussian model weighs the three.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from despur.attributes.vocabulary import class_means
from despur.groups.swaps import Swaps
from despur.training.logistic import covariance

_TYPICAL_SQUARED_SHIFT = 0.06
# The prior's variance spread over all directions, on the scale of the clues' weights.
_ANY_DIRECTION = 0.8


class ShiftEstimator:
    """`clues` are weights with unit directions [contexts, dim]. `usual` [classes] is each class's context."""

    def __init__(
        self, features: Tensor, labels: Tensor, usual: Tensor, names: Tensor, clues: Sequence[tuple[float, Tensor]]
    ) -> None:
        self._features, self._labels, self._usual = features, labels, usual
        dim, class_counts = features.shape[1], usual.bincount()
        identity = torch.eye(dim)
        within = _within_class_covariance(features, labels, len(usual))
        # With few images, most directions have not been seen to vary.
        ridge = within.trace() * (1 / dim + 2 / len(labels)) / 4 + 1e-9
        self.within_precision = (within + ridge * identity).double().inverse()
        # Classes differ along the directions in which their own images, and their names, differ.
        class_spread = within + 1e-6 * identity + within.trace() / 2 * unit_covariance(names)
        self._precisions = []
        for context in range(1, len(class_counts)):
            prior = _ANY_DIRECTION * identity / dim + sum(weight * c[context].outer(c[context]) for weight, c in clues)
            noise = class_spread * (1 / class_counts[context] + 1 / class_counts[0]) / 2
            self._precisions.append(((_TYPICAL_SQUARED_SHIFT * prior).double().inverse(), noise.double().inverse()))

    def estimate(self, assigned: Tensor, usual_means: Tensor) -> Tensor:
        """[contexts, dim], from the first context. `usual_means` are the classes' means in their usual contexts."""
        count = len(self._precisions) + 1
        contrasts, evidence = within_class_shifts(self._features, self._labels, assigned, count)
        apart = class_means(usual_means, self._usual, count)
        shifts = torch.zeros_like(apart)
        for context, (prior, between) in enumerate(self._precisions, 1):
            within = evidence[context] * self.within_precision
            pull = between @ (apart[context] - apart[0]).double() + within @ contrasts[context].double()
            shifts[context] = torch.linalg.solve(prior + between + within, pull)
        return shifts


def within_class_shifts(features: Tensor, labels: Tensor, contexts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each context's shift from the first, with class held equal, and about how many images that rests on."""
    design = functional.one_hot(contexts, count)[:, 1:].float()
    design -= class_means(design, labels, int(labels.max()) + 1)[labels]
    inverse = (design.T @ design + 1e-3 * torch.eye(count - 1)).inverse()
    return functional.pad(inverse @ (design.T @ features), (0, 0, 1, 0)), functional.pad(1 / inverse.diag(), (1, 0))


def swap_directions(swaps: Swaps, features: Tensor, usual: Tensor, count: int) -> list[Tensor]:
    """[contexts, dim] for each kind of swap, by least squares. `usual` [images] is the context that each started in."""
    change = (functional.one_hot(swaps.contexts, count) - functional.one_hot(usual[swaps.rows], count)).float()
    change[:, 0] = 1  # takes up what pasting or restyling does whatever the donor
    moved = swaps.features - features[swaps.rows]
    kinds = [swaps.restyled == kind for kind in swaps.restyled.unique()]
    return [functional.normalize(change[kind].pinverse() @ moved[kind], dim=1) for kind in kinds]


def unit_covariance(rows: Tensor) -> Tensor:
    matrix = covariance(rows)
    return matrix / matrix.trace().clamp(min=1e-12)


def _within_class_covariance(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    means, shares = class_means(features, labels, classes), labels.bincount(minlength=classes) / len(labels)
    between = (means - shares @ means) * shares[:, None].sqrt()
    return covariance(features) - between.T @ between
