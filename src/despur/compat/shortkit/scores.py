"""A head's accuracy by group, and the risk that a plain head's gap shows."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor

from despur.compat.shortkit.survey import Schema

HIGH_GAP, MODERATE_GAP = 0.10, 0.05
_FALSE_ALARM_RATE = 0.01
_MIN_ERRORS = 3


@dataclass(frozen=True)
class Scores:
    """Sums over the rows of each cell. A group without rows scores NaN, and is never the worst."""

    schema: Schema
    counts: Tensor
    correct: Tensor
    losses: Tensor
    group_sizes: Tensor | None = None  # to weight the average by, if the rows were not drawn in proportion

    @cached_property
    def group_counts(self) -> Tensor:
        return self.schema.by_group(self.counts)

    @cached_property
    def group_accuracies(self) -> Tensor:
        return self.schema.by_group(self.correct) / self.group_counts

    @property
    def group_losses(self) -> Tensor:
        return self.schema.by_group(self.losses) / self.group_counts

    @property
    def average(self) -> float:
        sizes = self.group_counts if self.group_sizes is None else self.group_sizes * self.group_counts.sign()
        return float((self.group_accuracies * sizes).nansum() / sizes.sum())

    @property
    def worst(self) -> float:
        return float(self.group_accuracies.nan_to_num(1).min())

    @cached_property
    def merit(self) -> tuple[float, float]:
        """For choosing an epoch. A tiny group can be worst by the same amount in all, so the others break ties."""
        return self.worst, float(self.group_accuracies.nanmean())

    def as_dict(self, prefix: str = "") -> dict[str, float]:
        figures = {"avg_acc": self.average, "worst_group_acc": self.worst}
        columns = {"avg_acc": self.group_accuracies, "avg_loss": self.group_losses, "count": self.group_counts.long()}
        for name, values in columns.items():
            figures |= {f"{name}_group:{group}": value for group, value in enumerate(values.tolist())}
        return {prefix + name: value for name, value in figures.items()}


@dataclass(frozen=True)
class Gap:
    where: str
    rows: int
    accuracy: float
    average: float  # over all rows of the same classes
    beyond_chance: bool

    @property
    def size(self) -> float:
        return self.average - self.accuracy

    @property
    def risk_level(self) -> str:
        if not self.beyond_chance or self.size <= MODERATE_GAP:
            return "low"
        return "high" if self.size > HIGH_GAP else "moderate"


def find_gap(plain: Scores) -> Gap:
    """The group, or class within a group, that falls furthest below the average, by more than chance if any does.

    The average is that of the same classes, since a class that is hard in every group shows no shortcut. For a class
    that lies in one group it is the average of all rows.
    """
    schema, labels = plain.schema, plain.schema.cell_labels
    class_accuracies = labels.bincount(plain.correct) / labels.bincount(plain.counts)
    spans_groups = labels.bincount(plain.counts.sign()) > 1
    expected = torch.where(spans_groups, class_accuracies, plain.average)[labels] * plain.counts
    cells = torch.stack([plain.counts, plain.correct, expected], 1)
    mixed = schema.by_group(plain.counts.sign())[schema.cell_groups] > 1  # any other cell is its whole group
    rows, correct, expected = torch.cat([schema.by_group(cells), cells * mixed[:, None]]).T
    accuracies, averages = correct / rows, expected / rows

    # A one-sided likelihood-ratio test, corrected for the number of places looked at.
    deviance = 2 * (correct.xlogy(accuracies / averages) + (rows - correct).xlogy((1 - accuracies) / (1 - averages)))
    threshold = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / int(rows.count_nonzero())) ** 2
    sizes = (averages - accuracies).nan_to_num(-1)
    beyond_chance = (sizes > MODERATE_GAP) & (deviance > threshold) & (rows - correct >= _MIN_ERRORS)
    widest = int((sizes + beyond_chance).argmax())
    if (cell := widest - len(schema.groups)) < 0:
        where = f"group {schema.groups[widest]}"
    else:
        where = f"class {schema.classes[labels[cell]]} in group {schema.groups[schema.cell_groups[cell]]}"
    return Gap(
        where, int(rows[widest]), float(accuracies[widest]), float(averages[widest]), bool(beyond_chance[widest])
    )
