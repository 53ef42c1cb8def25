"""Choosing a recipe by cross-validation on the training images. No group label takes part."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from despur.training.head_fit import HeadProblem, Recipe, Rows

_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_ANCHORS = (1.0, 0.3, 0.0)
_FOLDS = 4
_ENOUGH_SCORED = 2_000
_MOST_IMAGES, _IMAGES_PER_CLASS = 8_000, 20


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    correct: Tensor  # on the held-out rows
    weights: Tensor  # of those rows; they sum to 1

    @property
    def accuracy(self) -> float:
        return float(self.correct @ self.weights)

    def beats(self, other: "Trial", errors: float) -> bool:
        """By more than that many standard errors of the paired difference."""
        gains = (self.correct - other.correct) * self.weights
        return float(gains.sum()) > errors * float(gains.norm())


class Trials:
    """With `balanced`, each class and each context in it counts alike, swapped images among them.

    `find_eraser` estimates the erasure anew for each fold. One that has seen the held-out images pushes them to the
    wrong side of their classes, and scores below chance on small sets.
    """

    def __init__(
        self, problem: HeadProblem, rows: Rows, balanced: bool, seed: int, find_eraser: Callable[[Rows], Tensor | None]
    ) -> None:
        images = rows.labels[~rows.swapped]
        places = _places_in_class(images, seed)
        # A sample keeps the cost level on large sets. It has every swapped image's source, as those are few.
        sampled = places < max(_MOST_IMAGES / len(images) * int(images.bincount().max()), _IMAGES_PER_CLASS)
        sampled[rows.sources[rows.swapped]] = True
        kept = sampled[rows.sources] & (~rows.swapped | balanced)
        self._problem, self._rows = problem, rows[kept]
        # A class's only image is never held out.
        folds = torch.where(images.bincount()[images] > 1, (places + images) % _FOLDS, -1)[self._rows.sources]
        used = min(math.ceil(_ENOUGH_SCORED * _FOLDS / len(folds)) * (2 if balanced else 1), _FOLDS)
        self._held_out = [held for fold in range(used) if (held := folds == fold).any()]
        weights = self._rows.balancing_weights() if balanced else torch.ones(len(folds))
        scored = torch.cat([weights[:0], *(weights[held] for held in self._held_out)])
        self._weights = scored / scored.sum()
        self._trials: dict[Recipe, Trial] = {}
        self._eraser = cache(lambda fold: find_eraser(self._rows[~self._held_out[fold]]))

    def __call__(self, recipe: Recipe) -> Trial:
        if recipe not in self._trials:
            correct = []
            for fold, held in enumerate(self._held_out):
                problem = replace(self._problem, eraser=self._eraser(fold)) if recipe.erase else self._problem
                head = problem.solve(self._rows[~held], recipe)
                correct.append(head.predict(self._rows.features[held]) == self._rows.labels[held])
            self._trials[recipe] = Trial(recipe, torch.cat([torch.empty(0), *correct]), self._weights)
        return self._trials[recipe]

    def prefer(self, default: Recipe, others: list[Recipe], errors: float, margin: float = 0.0) -> Recipe:
        """The default, unless another is better by `errors` standard errors and by `margin`."""
        best, usual = max(map(self, others), key=lambda trial: trial.accuracy), self(default)
        return best.recipe if best.beats(usual, errors) and best.accuracy - usual.accuracy > margin else default

    def tune_penalty(self, recipe: Recipe, errors: float, most: float = math.inf) -> Recipe:
        return self.prefer(recipe, [replace(recipe, penalty=each) for each in _PENALTIES if each <= most], errors)

    def tune_anchor(self, recipe: Recipe, errors: float) -> Recipe:
        return self.prefer(recipe, [replace(recipe, anchor=anchor) for anchor in _ANCHORS], errors)


def starting_penalty(images_per_class: float) -> float:
    """For biased data: the fewer the images, the nearer the head stays to the zero-shot classifier."""
    return float(f"{min(max(0.3 / images_per_class, 1e-3), 1e-2):.1g}")


def _places_in_class(labels: Tensor, seed: int) -> Tensor:
    """Each image's place in a shuffle of its class."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    order = shuffled[labels[shuffled].argsort(stable=True)]
    counts = labels.bincount()
    places = torch.empty_like(labels)
    places[order] = torch.arange(len(labels)) - (counts.cumsum(0) - counts)[labels[order]]
    return places
