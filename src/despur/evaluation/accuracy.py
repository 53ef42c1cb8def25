"""Mean, worst-group and per-group accuracy."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Accuracy:
    """A share of images, with its 95% Wilson interval."""

    correct: int
    count: int

    @property
    def value(self) -> float:
        return self.correct / self.count

    @property
    def low(self) -> float:
        return float(self._interval[0])

    @property
    def high(self) -> float:
        return float(self._interval[1])

    @cached_property
    def _interval(self) -> tuple[float, float]:
        from scipy.stats import binomtest

        return binomtest(self.correct, self.count).proportion_ci(method="wilson")

    def as_json(self) -> dict[str, float]:
        return {
            "accuracy": self.value,
            "low": self.low,
            "high": self.high,
            "correct": self.correct,
            "count": self.count,
        }


@dataclass(frozen=True)
class Scores[Group: Hashable]:
    groups: Mapping[Group, Accuracy]

    @property
    def mean(self) -> Accuracy:
        """Over images, so large groups count for more."""
        groups = self.groups.values()
        return Accuracy(sum(group.correct for group in groups), sum(group.count for group in groups))

    @property
    def worst(self) -> Accuracy:
        return min(self.groups.values(), key=lambda group: group.value)


def score[Group: Hashable](correct: Sequence[bool], groups: Sequence[Group]) -> Scores[Group]:
    hits = Counter(group for group, right in zip(groups, correct, strict=True) if right)
    return Scores({group: Accuracy(hits[group], count) for group, count in Counter(groups).items()})
