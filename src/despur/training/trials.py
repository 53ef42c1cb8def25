"""Heads compared out of fold, on real images only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from despur.training.folds import splits
from despur.training.head_fit import HeadProblem, Recipe, balancing_weights, group_numbers

_ENOUGH_HELD_OUT = 6_000


@dataclass(frozen=True)
class Difference:
    size: float
    error: float  # its standard error


@dataclass(frozen=True)
class Bar:
    """What a lead in accuracy must exceed to count: so many standard errors, and a margin on top."""

    errors: float
    margin: float = 1e-9


class HeldOutRows:
    """Each class counts alike, and within it each of `contexts`. `counted` [images] picks those that count at all."""

    def __init__(self, labels: Tensor, folds: Tensor, contexts: Tensor, counted: Tensor | None = None) -> None:
        is_counted = torch.ones(len(folds), dtype=torch.bool) if counted is None else counted
        every = splits(folds)
        enough = every[: math.ceil(_ENOUGH_HELD_OUT / max([1, *(len(held) for _, held in every)]))]
        self._splits = [(trained, held[is_counted[held]]) for trained, held in enough]
        self.rows = torch.cat([folds[:0], *(held for _, held in self._splits)])
        self.labels, contexts = labels[self.rows], contexts[self.rows]
        self.groups = group_numbers(self.labels, contexts) if len(self.rows) else self.rows
        self.weights = balancing_weights(self.labels, contexts) if len(self.rows) else torch.empty(0)

    def difference(self, gains: Tensor) -> Difference:
        """The mean of paired `gains` [rows]. Groups' sizes are fixed, so only the spread within them adds error."""
        sizes = self.groups.bincount()
        # A tiny group says little of its own spread, so less of its mean is taken out.
        means = self.groups.bincount(gains) / sizes * (sizes - 1) / (sizes + 1)
        return Difference(float(gains @ self.weights), float(((gains - means[self.groups]) * self.weights).norm()))


class Trials(HeldOutRows):
    """Each recipe is fitted once for each fold, and scored on the rows that the fold holds out."""

    def __init__(self, problem: HeadProblem, folds: Tensor, contexts: Tensor, counted: Tensor | None = None) -> None:
        super().__init__(problem.labels, folds, contexts, counted)
        self.problem = problem
        self._logits: dict[Recipe, Tensor] = {}

    def logits(self, recipe: Recipe) -> Tensor:
        """[rows, classes]"""
        if recipe not in self._logits:
            parts = [self.problem.solve(trained, recipe)(self.problem.views, held) for trained, held in self._splits]
            self._logits[recipe] = torch.cat([torch.empty(0, len(self.problem.zero_shot)), *parts])
        return self._logits[recipe]

    def correct(self, recipe: Recipe) -> Tensor:
        return (self.logits(recipe).argmax(1) == self.labels).float()

    def accuracy(self, recipe: Recipe) -> float:
        return float(self.correct(recipe) @ self.weights)

    def swap_accuracy(self, recipe: Recipe) -> float:
        """On swaps that were made from held-out images. It tells whether they still show their class."""
        problem, correct = self.problem, [torch.empty(0)]
        for trained, held in self._splits:
            head = problem.solve(trained, recipe)
            for swaps in problem.swapped:
                kept = torch.isin(swaps.sources, held)
                correct.append(head(swaps.views, kept).argmax(1) == problem.labels[swaps.sources[kept]])
        return float(torch.cat(correct).mean())

    def first_unbeaten(self, candidates: Sequence[Recipe], bar: Bar) -> Recipe:
        """The first that the most accurate does not beat."""
        best = self.correct(max(candidates, key=self.accuracy))
        leads = ((each, self.difference(best - self.correct(each))) for each in candidates)
        return next(each for each, lead in leads if lead.size <= bar.errors * lead.error + bar.margin)
