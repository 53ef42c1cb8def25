"""A run's outcome in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from despur.report.content import Evaluation, RunContent
from despur.report.page import percent, short

NAMED_CLASSES = NAMED_FINDINGS = 3
GRADE_NAMES = {"harmful": "Found a harmful shortcut", "confounded": "These images are confounded"}
_NOTABLE_CHANGE = 0.01


@dataclass(frozen=True)
class Verdict:
    headline: str
    sentences: list[str]
    tone: str  # good, bad or neutral


def run_verdict(content: RunContent) -> Verdict:
    results, evaluation = content.results, content.evaluation
    findings, gaps = results["findings"], results["group_gaps"]
    grave = [finding for finding in findings if finding["grade"] != "linked"]
    sentences = [in_words(finding) for finding in (grave or findings) if not finding["twin_of"]][:NAMED_FINDINGS]
    if grave:
        headline, tone = f"{GRADE_NAMES[grave[0]['grade']]}: {quoted([grave[0]['suspect']])}.", "bad"
    elif any(gap["is_clear"] for gap in gaps):
        headline, tone = "Accuracy differs between your groups.", "bad"
    elif findings:
        headline, tone = (
            f"{quoted([findings[0]['suspect']])} goes with the class. No harm from it was measured.",
            "neutral",
        )
    else:
        headline, tone = (
            f"No finding among the {len(results['checked']):,} suspects that were checked.",
            "neutral",
        )
    if len(findings) > len(sentences):
        sentences.append(f"There are {len(findings):,} findings in all.")
    if warning := confounded_warning(results):
        sentences.append(warning)
    sentences += map(_gap_in_words, gaps)
    if evaluation:
        outcome, is_gain = _outcome(evaluation)
        # Beside a confounded finding, no accuracy is fit for a headline.
        if grave and not warning:
            headline, tone = f"{headline} {outcome.pop(0)}", "good" if is_gain else tone
        sentences += outcome
    for words, names in (
        ("Judged to be part of the class", results["part_of_class"]),
        ("Not checked", results["not_checked"]),
    ):
        more = f" and {len(names) - NAMED_FINDINGS:,} more" if len(names) > NAMED_FINDINGS else ""
        sentences += [f"{words}: {', '.join(map(short, names[:NAMED_FINDINGS]))}{more}."] * bool(names)
    return Verdict(headline, sentences, tone)


def in_words(finding: Mapping[str, Any]) -> str:
    pairs = [
        f"{quoted([name])} goes with {quoted(words[:2])}"
        for name, words in islice(finding["words"].items(), NAMED_CLASSES)
    ]
    others = len(finding["classes"]) - len(pairs)
    if not pairs:
        pairs = [f"it sets {others:,} class(es) apart"]
    elif len(finding["words"]) > len(pairs):
        pairs.append("and so on")
    name = short(finding["suspect"])
    return f"{name[:1].upper()}{name[1:]} ({finding['grade']}, strength {finding['strength']:.2f}): {'; '.join(pairs)}."


def confounded_warning(results: Mapping[str, Any]) -> str | None:
    if not (names := [finding["suspect"] for finding in results["findings"] if finding["grade"] == "confounded"]):
        return None
    return (
        f"Accuracy on these images cannot be trusted: they are confounded by {quoted(names[:NAMED_FINDINGS])}, "
        "so a model can score well without knowing the classes."
    )


def quoted(names: Sequence[str]) -> str:
    *others, last = (f"“{short(name)}”" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def share_of_classes(some: int, total: int) -> str:
    if some == total:
        return "both classes" if total == 2 else f"all {total:,} classes"
    return f"{some:,} of {total:,} classes"


def _gap_in_words(gap: Mapping[str, Any]) -> str:
    worst, best = (
        f"{percent(end['accuracy'])} of {quoted([end['class']])} in {quoted([end['group']])} ({end['count']:,})"
        for end in (gap["worst"], gap["best"])
    )
    model = "the saved model" if gap["model"] == "shielded" else "a plain probe"
    doubt = "" if gap["is_clear"] else " That may be chance."
    return f"Your groups, on {gap['images']} images: {model} gets {worst} right, and {best}.{doubt}"


def _outcome(evaluation: Evaluation) -> tuple[list[str], bool]:
    """The saved model beside a plain probe, and whether it is clearly better."""
    before, after = evaluation.models[-2:]
    group, gain = f"worst {evaluation.group}", after.worst.value - before.worst.value
    worst = f"{'rises' if gain > 0 else 'falls'} from {percent(before.worst.value)} to {percent(after.worst.value)}"
    if abs(gain) < _NOTABLE_CHANGE:
        worst = f"stays near {percent(after.worst.value)}"
    sentences = [
        f"Accuracy on the {group} {worst}.",
        f"Of all {evaluation.scored_on}, the saved model gets {percent(after.mean.value)} right, "
        f"and a plain probe {percent(before.mean.value)}.",
    ]
    for other in evaluation.models[:-2]:
        if other.worst.value > after.worst.value + _NOTABLE_CHANGE:
            sentences.append(
                f"{other.name.capitalize()} does better on its {group}, with {percent(other.worst.value)}."
            )
    is_clear = after.worst.low > before.worst.high or after.worst.high < before.worst.low
    if not is_clear and abs(gain) >= _NOTABLE_CHANGE:
        sentences.append("The worst groups' intervals overlap, so their difference may be chance.")
    return sentences, is_clear and gain > 0
