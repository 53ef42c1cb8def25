"""A split's predictions as figures, and as the lines that CoOp's `parse_test_res.py` reads."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from torch import Tensor

from despur.data.dataset import Sample
from despur.evaluation.accuracy import Scores, score


class Results:
    """Figures are in percent."""

    def __init__(self, samples: Sequence[Sample], predicted: Tensor, class_names: Sequence[str]) -> None:
        guesses = [class_names[label] for label in predicted.tolist()]
        truths = [class_names[sample.label] for sample in samples]
        hits = [guess == truth for guess, truth in zip(guesses, truths, strict=True)]
        self._guess_counts = Counter(guesses)
        self._classes = score(hits, truths)
        self._groups = None
        if all(sample.group is not None for sample in samples):
            self._groups = score(hits, [f"{class_names[sample.label]} / {sample.group}" for sample in samples])

    def figures(self) -> dict[str, float]:
        mean, classes = self._classes.mean, self._classes.groups
        f1 = fmean(2 * each.correct / (each.count + self._guess_counts[name]) for name, each in classes.items())
        figures = {"total": mean.count, "correct": mean.correct, "accuracy": 100 * mean.value}
        figures |= {"error": 100 - 100 * mean.value, "macro_f1": 100 * f1}
        return figures | ({"worst_group_accuracy": 100 * self._groups.worst.value} if self._groups else {})

    def lines(self, per_class: bool) -> list[str]:
        lines = ["=> result"]
        for name, value in list(self.figures().items())[:5]:
            lines.append(f"* {name}: {value:,}" if isinstance(value, int) else f"* {name}: {value:.2f}%")
        if per_class:
            average = fmean(each.value for each in self._classes.groups.values())
            lines += [*_breakdown("class", self._classes), f"* average: {average:.2%}"]
        return lines + self.group_lines()

    def group_lines(self) -> list[str]:
        if self._groups is None:
            return []
        return [*_breakdown("group", self._groups), f"* worst_group_accuracy: {self._groups.worst.value:.2%}"]


def _breakdown(kind: str, scores: Scores[str]) -> list[str]:
    # Without its star, a name cannot pass for a line of figures.
    return [f"=> per-{kind} result"] + [
        f"* {kind}: {name.replace('*', '')}  total: {each.count:,}  correct: {each.correct:,}  acc: {each.value:.2%}"
        for name, each in sorted(scores.groups.items())
    ]
