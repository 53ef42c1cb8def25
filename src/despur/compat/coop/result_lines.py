"""Figures as the lines that CoOp's `parse_test_res.py` reads."""

from statistics import fmean

from despur.evaluation.accuracy import Scores
from despur.evaluation.figures import Figures


def result_lines(figures: Figures, per_class: bool) -> list[str]:
    lines = ["=> result"]
    for name, value in list(figures.as_json().items())[:5]:
        lines.append(f"* {name}: {value:,}" if isinstance(value, int) else f"* {name}: {value:.2f}%")
    if per_class:
        average = fmean(each.value for each in figures.classes.groups.values())
        lines += [*_breakdown("class", figures.classes), f"* average: {average:.2%}"]
    return lines + group_lines(figures)


def group_lines(figures: Figures) -> list[str]:
    if figures.groups is None:
        return []
    return [*_breakdown("group", figures.groups), f"* worst_group_accuracy: {figures.groups.worst.value:.2%}"]


def _breakdown(kind: str, scores: Scores[str]) -> list[str]:
    # Without its star, a name cannot pass for a line of figures.
    return [f"=> per-{kind} result"] + [
        f"* {kind}: {name.replace('*', '')}  total: {each.count:,}  correct: {each.correct:,}  acc: {each.value:.2%}"
        for name, each in sorted(scores.groups.items())
    ]
