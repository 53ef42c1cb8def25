"""The risk of a shortcut that a plain head's gap between groups shows."""

from dataclasses import dataclass
from statistics import NormalDist

import torch

from despur.evaluation.cells import CellScores

HIGH_GAP, MODERATE_GAP = 0.10, 0.05
_FALSE_ALARM_RATE = 0.01
_MIN_ERRORS = 3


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


def find_gap(plain: CellScores) -> Gap:
    """The group, or class within a group, that falls furthest below the average, by more than chance if any does.

    The average is that of the same classes, since a class that is hard in every group shows no shortcut. For a class
    that lies in one group it is the average of all rows.
    """
    cells, labels, (counts, correct, _) = plain.cells, plain.cells.labels_of, plain.sums
    class_accuracies = labels.bincount(correct) / labels.bincount(counts)
    spans_groups = labels.bincount(counts.sign()) > 1
    expected = torch.where(spans_groups, class_accuracies, plain.average)[labels] * counts
    by_cell = torch.stack([counts, correct, expected], 1)
    mixed = cells.by_group(counts.sign())[cells.groups_of] > 1  # any other cell is its whole group
    rows, correct, expected = torch.cat([cells.by_group(by_cell), by_cell * mixed[:, None]]).T
    accuracies, averages = correct / rows, expected / rows

    # A one-sided likelihood-ratio test, corrected for the number of places looked at.
    deviance = 2 * (correct.xlogy(accuracies / averages) + (rows - correct).xlogy((1 - accuracies) / (1 - averages)))
    threshold = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / int(rows.count_nonzero())) ** 2
    sizes = (averages - accuracies).nan_to_num(-1)
    beyond_chance = (sizes > MODERATE_GAP) & (deviance > threshold) & (rows - correct >= _MIN_ERRORS)
    widest = int((sizes + beyond_chance).argmax())
    if (cell := widest - len(cells.groups)) < 0:
        where = f"group {cells.groups[widest]}"
    else:
        where = f"class {cells.classes[labels[cell]]} in group {cells.groups[cells.groups_of[cell]]}"
    return Gap(
        where, int(rows[widest]), float(accuracies[widest]), float(averages[widest]), bool(beyond_chance[widest])
    )
