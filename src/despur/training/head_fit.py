"""Solving a linear head exactly, on the views and with the treatments that a recipe asks for."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from despur.rows import Rows, side_by_side
from despur.training.erasure import erased, eraser, swap_directions, within_class_shifts
from despur.training.logistic import Linear, fit_logistic, scale_of
from despur.training.sas import SASLoss

Views = Mapping[str, Rows]  # features [images, dim], under "whole" and, with an object backbone, "object"

# Added to each group's size, so that a few misjudged images cannot carry a whole group's weight.
_GROUP_PRIOR = 2.0
# A swapped image weighs as much as this many real ones, and all of them at most this share of the real ones.
_SWAP_WORTH, _MOST_SWAP_SHARE = 3.0, 0.5
_REAL_ROWS_IN_L_PSE, _ROWS_IN_SHIFTS = 1024, 50_000


@dataclass(frozen=True)
class Recipe:
    views: tuple[str, ...] = ("whole",)
    anchor: float = 0.0  # the share of the zero-shot classifier that the head starts from
    penalty: float | None = 1.0  # on moving away from there; with None it does not move
    even_classes: bool = True
    balance: bool = False
    erase: bool = False
    swaps: bool = False
    sas: bool = False


ZERO_SHOT = Recipe(anchor=1.0, penalty=None)


@dataclass(frozen=True)
class Swapped:
    """Images that were given another image's value of a suspect."""

    views: Mapping[str, Tensor]
    sources: Tensor  # the row that each was made from
    changes: Tensor  # [swaps, values]: the donor's one-hot value less the source's
    # [classes]: each one's usual value, if the difference between those sides is to be erased too
    sides: Tensor | None = None


@dataclass(frozen=True)
class PseudoTerm:
    """What L_pse needs."""

    loss: SASLoss
    features: Tensor  # of the pseudo images
    categories: Tensor
    weight: float


@dataclass(frozen=True)
class Head:
    """On the features as they are: any erasure is folded in."""

    weights: Mapping[str, Tensor]  # [classes, dim] for each view
    bias: Tensor
    erasure: Tensor | None = None  # of the whole view

    def __call__(self, views: Views, rows: Tensor | slice = slice(None)) -> Tensor:
        return sum((views[name][rows] @ weight.T for name, weight in self.weights.items()), self.bias)


@dataclass(frozen=True)
class HeadProblem:
    views: Views
    labels: Tensor
    zero_shot: Tensor  # [classes, dim]
    logit_scale: float
    contexts: Tensor  # a group is a class and a context
    values: Sequence[Tensor] = ()  # of each suspect to erase
    words: Tensor | None = None  # [k, dim]: directions of the whole view to erase
    swapped: Sequence[Swapped] = ()
    pseudo: PseudoTerm | None = None
    device: torch.device | None = None  # for the solver
    _erasers: dict[object, Tensor] = field(default_factory=dict, init=False, repr=False)

    @property
    def can_erase(self) -> bool:
        return bool(self.values) or self.words is not None

    def solve(self, rows: Tensor, recipe: Recipe, losses: list[float] | None = None) -> Head:
        classes, labels = len(self.zero_shot), self.labels[rows]
        start = recipe.anchor * self.logit_scale * self.zero_shot
        if recipe.penalty is None:
            return Head({"whole": start}, torch.zeros(classes))
        widths = [self.views[name].shape[1] for name in recipe.views]
        # Each view is scaled to one length, so that a penalty suits any backbone and any number of views.
        scales = [self._scales[name] / math.sqrt(len(widths)) for name in recipe.views]
        erasers = {name: self.eraser(name, rows, recipe.swaps) for name in recipe.views if recipe.erase}
        if erasers:
            basis = torch.block_diag(*(scale * each for scale, each in zip(scales, erasers.values(), strict=True)))
        else:
            basis = torch.tensor(scales).repeat_interleave(torch.tensor(widths))
        start = start @ erasers["whole"] if "whole" in erasers else start
        starts = [
            start if name == "whole" else torch.zeros(classes, self.views[name].shape[1]) for name in recipe.views
        ]

        def head(model: Linear) -> Head:
            return Head(
                dict(zip(recipe.views, model.weight.split(widths, 1), strict=True)), model.bias, erasers.get("whole")
            )

        terms = [self._swap_loss(rows)] if recipe.swaps and self.swapped else []
        terms += [self._pseudo_loss(rows, start)] if recipe.sas else []
        weights = balancing_weights(labels, self.contexts[rows] * recipe.balance)
        solved = fit_logistic(
            side_by_side([self.views[name] for name in recipe.views], rows),
            labels,
            weights if recipe.even_classes else torch.ones(len(rows)),
            Linear(torch.cat(starts, 1), torch.zeros(classes)),
            recipe.penalty / classes,
            basis,
            (lambda model: torch.stack([term(head(model)) for term in terms]).sum()) if terms else None,
            losses,
            self.device,
        )
        return head(solved)

    def eraser(self, view: str, rows: Tensor, with_swaps: bool) -> Tensor:
        """From `rows` alone: one that has seen held-out images pushes them to the wrong side of their classes."""
        key = view, with_swaps, hash(rows.numpy().tobytes())
        if key not in self._erasers:
            features, directions, some = (
                self.views[view],
                [self.views[view][:0]],
                rows[:: len(rows) // _ROWS_IN_SHIFTS + 1],
            )
            for values in self.values:
                directions.append(erased(within_class_shifts(features[some], self.labels[some], values[some])))
            if view == "whole" and self.words is not None:
                directions.append(erased(self.words))
            for swaps in self.swapped if with_swaps else ():
                if (kept := _made_from(swaps, rows)).any():
                    moves = (swaps.views[view][kept] - features[swaps.sources[kept]]) * self._scales[view] / 10
                    directions.append(swap_directions(moves, swaps.changes[kept]))
                if swaps.sides is not None:
                    sides = swaps.sides[self.labels[some]]
                    means = torch.stack([features[some[sides == side]].mean(0) for side in sides.unique()])
                    directions.append(erased(means[1:] - means[0]))
            self._erasers[key] = eraser(torch.cat(directions))
        return self._erasers[key]

    @cached_property
    def _scales(self) -> dict[str, float]:
        return {name: scale_of(features) for name, features in self.views.items()}

    def _swap_loss(self, rows: Tensor) -> Callable[[Head], Tensor]:
        kept = torch.cat([_made_from(swaps, rows) for swaps in self.swapped])
        views = {name: torch.cat([swaps.views[name] for swaps in self.swapped])[kept] for name in self.views}
        labels = self.labels[torch.cat([swaps.sources for swaps in self.swapped])[kept]]
        weight = swap_share(len(labels), len(rows)) / max(len(labels), 1)
        return lambda head: weight * functional.cross_entropy(head(views), labels, reduction="sum")

    def _pseudo_loss(self, rows: Tensor, start: Tensor) -> Callable[[Head], Tensor]:
        pseudo = self.pseudo
        assert pseudo is not None
        own = rows[torch.isin(self.labels[rows], pseudo.loss.owners)]
        real = own[:: len(own) // _REAL_ROWS_IN_L_PSE + 1]
        features, labels = self.views["whole"][real], self.labels[real]

        def loss(head: Head) -> Tensor:
            # Pseudo categories are plain text vectors, so a class meets them as its own text vector, moved.
            vectors = self.zero_shot + (head.weights["whole"] - start) / self.logit_scale
            return pseudo.weight * pseudo.loss(features, labels, vectors, pseudo.features, pseudo.categories)

        return loss


def group_numbers(labels: Tensor, contexts: Tensor) -> Tensor:
    return (labels * (contexts.max() + 1) + contexts).unique(return_inverse=True)[1]


def balancing_weights(labels: Tensor, contexts: Tensor) -> Tensor:
    """Each class weighs the same, and within it each context nearly so. They sum to 1."""
    groups = group_numbers(labels, contexts)
    weights = 1 / (groups.bincount() + _GROUP_PRIOR)[groups]
    return functional.normalize(weights / labels.bincount(weights)[labels], p=1, dim=0)


def swap_share(swaps: int, images: int) -> float:
    """The weight of all swapped images, beside 1 for all real ones."""
    return min(_SWAP_WORTH * swaps / images, _MOST_SWAP_SHARE)


def _made_from(swaps: Swapped, rows: Tensor) -> Tensor:
    return torch.isin(swaps.sources, rows)
