"""A split's predictions as the figures that the papers report."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from torch import Tensor

from despur.data.dataset import Sample
from despur.evaluation.accuracy import score


class Figures:
    """In percent."""

    def __init__(self, samples: Sequence[Sample], predicted: Tensor, class_names: Sequence[str]) -> None:
        guesses = [class_names[label] for label in predicted.tolist()]
        truths = [class_names[sample.label] for sample in samples]
        hits = [guess == truth for guess, truth in zip(guesses, truths, strict=True)]
        self._guess_counts = Counter(guesses)
        self.classes = score(hits, truths)
        self.groups = None
        if all(sample.group is not None for sample in samples):
            self.groups = score(hits, [f"{class_names[sample.label]} / {sample.group}" for sample in samples])

    def as_json(self) -> dict[str, float]:
        mean, classes = self.classes.mean, self.classes.groups
        f1 = fmean(2 * each.correct / (each.count + self._guess_counts[name]) for name, each in classes.items())
        figures = {"total": mean.count, "correct": mean.correct, "accuracy": 100 * mean.value}
        figures |= {"error": 100 - 100 * mean.value, "macro_f1": 100 * f1}
        return figures | ({"worst_group_accuracy": 100 * self.groups.worst.value} if self.groups else {})
