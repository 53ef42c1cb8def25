"""A run's outcome in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

from despur.report.content import ClassFindings, Evaluation, RunContent
from despur.report.page import percent, short

NAMED_CLASSES = 3
_NOTABLE_CHANGE = 0.01


@dataclass(frozen=True)
class Verdict:
    headline: str
    sentences: list[str]
    tone: str  # good, bad or neutral


def run_verdict(content: RunContent) -> Verdict:
    affected = by_strength(content.classes)
    sentences = [
        f"Images of {quoted([each.name])} tend to show {quoted([s.attribute for s in each.shortcuts[:3]])}."
        for each in affected[:NAMED_CLASSES]
    ]
    found = f"Found shortcuts in {share_of_classes(len(affected), len(content.classes))}."
    if not affected:
        found = "Found no shortcut."
        sentences = ["None of the attributes that were tried goes with a class strongly and steadily enough to name."]
    if content.evaluation is None or len(content.evaluation.models) < 2:
        return Verdict(found, sentences, "neutral")
    if not affected:
        mean = percent(content.evaluation.models[-1].mean.value)
        return Verdict(f"{found} The saved model gets {mean} of unseen images right.", sentences, "neutral")
    outcome, details, tone = _outcome(content.evaluation)
    return Verdict(f"{found} {outcome}", sentences + details, tone)


def by_strength(classes: Sequence[ClassFindings]) -> list[ClassFindings]:
    """The classes that have shortcuts: shielded ones first, then the strongest."""
    affected = [each for each in classes if each.shortcuts]
    return sorted(affected, key=lambda each: (not each.shielded, -each.shortcuts[0].strength))


def quoted(names: Sequence[str]) -> str:
    *others, last = (f"“{short(name)}”" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def share_of_classes(some: int, total: int) -> str:
    if some == total:
        return "both classes" if total == 2 else f"all {total:,} classes"
    return f"{some:,} of {total:,} classes"


def _outcome(evaluation: Evaluation) -> tuple[str, list[str], str]:
    before, after = evaluation.models[-2:]
    group = "worst inferred group" if evaluation.groups_inferred else "worst group"
    gain = after.worst.value - before.worst.value
    means = percent(before.mean.value), percent(after.mean.value)
    moved = f"stays at {means[0]}" if means[0] == means[1] else f"goes from {means[0]} to {means[1]}"
    details = [f"Over all {evaluation.scored_on}, accuracy {moved}."]
    for other in evaluation.models[:-2]:
        if other.worst.value > after.worst.value + _NOTABLE_CHANGE:
            details.append(f"{other.name} does better on its {group}, with {percent(other.worst.value)}.")
    if abs(gain) < _NOTABLE_CHANGE:
        return f"Accuracy on the {group} stays near {percent(after.worst.value)}.", details, "neutral"
    is_clear = after.worst.low > before.worst.high or after.worst.high < before.worst.low
    if not is_clear:
        details.append("The worst groups' intervals overlap, so their difference may be chance.")
    verb, tone = ("rises", "good") if gain > 0 else ("falls", "bad")
    outcome = f"Accuracy on the {group} {verb} from {percent(before.worst.value)} to {percent(after.worst.value)}."
    return outcome, details, tone if is_clear or gain < 0 else "neutral"
