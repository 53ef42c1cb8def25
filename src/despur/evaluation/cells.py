"""Running sums of accuracy and loss, for rows too many to keep. A cell is a class within a group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Cells:
    classes: list[Any]  # as the user gave them, sorted
    groups: list[Any]
    labels_of: Tensor  # [cells]
    groups_of: Tensor

    def by_group(self, values: Tensor) -> Tensor:
        """From [cells, ...] to [groups, ...]."""
        return values.new_zeros(len(self.groups), *values.shape[1:]).index_add_(0, self.groups_of, values)

    def sums(self, cells: Tensor, answers: Tensor, losses: Tensor, used: Tensor) -> Tensor:
        """From [heads, rows] to [heads, 3, cells], on the CPU: the count, correct count and loss of the rows `used`."""
        correct, used = answers.cpu() == self.labels_of[cells], used.cpu().double()
        rows = torch.stack([used, correct * used, losses.cpu() * used], 1)
        return rows.new_zeros(len(rows), 3, len(self.labels_of)).scatter_add_(2, cells.expand_as(rows), rows)


@dataclass(frozen=True)
class CellScores:
    """A group without rows scores NaN, and is never the worst."""

    cells: Cells
    sums: Tensor  # [3, cells]
    group_sizes: Tensor | None = None  # to weight the average by, if the rows were not drawn in proportion

    @cached_property
    def group_counts(self) -> Tensor:
        return self.cells.by_group(self.sums[0])

    @cached_property
    def group_accuracies(self) -> Tensor:
        return self.cells.by_group(self.sums[1]) / self.group_counts

    @property
    def group_losses(self) -> Tensor:
        return self.cells.by_group(self.sums[2]) / self.group_counts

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
