"""Solving the anchored head exactly, with as much intervention as a recipe asks for."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from despur.training.logistic import Linear, fit_logistic
from despur.training.sas import SASLoss

# In a group's size and weight, a swapped image counts as this much of a real one.
_SWAP_WORTH = 0.1
# Added to each group's size, so that a few misjudged images cannot carry a whole group's weight.
_GROUP_PRIOR = 2.0
_REAL_ROWS_IN_L_PSE = 1024


@dataclass(frozen=True)
class Rows:
    """Swapped images, then the training images, then any held-out ones."""

    features: Tensor  # [rows, dim]
    labels: Tensor
    contexts: Tensor
    sources: Tensor  # the image that a row is, or was made from
    swapped: Tensor  # bool

    def __getitem__(self, chosen: Tensor) -> "Rows":
        """An unbroken run of rows shares their memory."""
        rows = torch.arange(len(self.labels))[chosen]
        unbroken = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
        index = slice(int(rows[0]), int(rows[-1]) + 1) if unbroken else rows
        return Rows(*(getattr(self, each.name)[index] for each in fields(self)))

    @property
    def groups(self) -> Tensor:
        return (self.labels * (self.contexts.max() + 1) + self.contexts).unique(return_inverse=True)[1]

    def balancing_weights(self) -> Tensor:
        """Each class weighs the same, and within it each context nearly so."""
        worth, groups = torch.where(self.swapped, _SWAP_WORTH, 1.0), self.groups
        weights = worth / (groups.bincount(worth) + _GROUP_PRIOR)[groups]
        return weights / self.labels.bincount(weights)[self.labels]


@dataclass(frozen=True)
class Shielding:
    loss: SASLoss
    features: Tensor  # of the pseudo images
    categories: Tensor
    weight: float


@dataclass(frozen=True)
class Recipe:
    anchor: float = 0.3  # the share of the zero-shot classifier that the head starts from
    penalty: float = 1e-3  # on moving away from there, summed over classes
    swaps: bool = False
    balance: bool = False
    erase: bool = False
    sas: bool = False


@dataclass(frozen=True)
class HeadProblem:
    zero_shot: Tensor  # [classes, dim]
    logit_scale: float
    eraser: Tensor | None = None
    shielding: Shielding | None = None

    def solve(self, rows: Rows, recipe: Recipe, losses: list[float] | None = None) -> Linear:
        """The head on the features as they are: any erasure is folded in."""
        rows = rows if recipe.swaps else rows[~rows.swapped]
        weights = rows.balancing_weights() if recipe.balance else torch.ones(len(rows.labels))
        basis = self.eraser if recipe.erase else None
        start = recipe.anchor * self.logit_scale * self.zero_shot
        anchor = Linear(start if basis is None else start @ basis, torch.zeros(len(start)))
        pse = self._pseudo_loss(rows, anchor) if recipe.sas else None
        return fit_logistic(
            rows.features, rows.labels, weights, anchor, recipe.penalty / len(start), basis, pse, losses
        )

    def _pseudo_loss(self, rows: Rows, anchor: Linear) -> Callable[[Linear], Tensor] | None:
        if (shielding := self.shielding) is None:
            return None
        own = (torch.isin(rows.labels, shielding.loss.owners) & ~rows.swapped).nonzero()[:, 0]
        real = rows[own[:: len(own) // _REAL_ROWS_IN_L_PSE + 1]]

        def loss(head: Linear) -> Tensor:
            # Pseudo categories are plain text vectors, so a class meets them as its own text vector, moved.
            vectors = self.zero_shot + (head.weight - anchor.weight) / self.logit_scale
            pse = shielding.loss(real.features, real.labels, vectors, shielding.features, shielding.categories)
            return shielding.weight * pse

        return loss
