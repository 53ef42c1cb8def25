"""The report of `despur audit`, which that of `despur repair` adds to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from despur.evaluation.accuracy import Accuracy, Scores
from despur.evaluation.audit import FALSE_ALARM_RATE, ErrorSlice
from despur.report.notebook import NotebookResult
from despur.report.page import percent, write_page
from despur.report.thumbnails import data_uri
from despur.report.verdict import (
    GRADE_NAMES,
    NAMED_CLASSES,
    NAMED_FINDINGS,
    Verdict,
    confounded_warning,
    in_words,
    quoted,
    share_of_classes,
)

_MAX_PICTURES = 1_500


@dataclass(frozen=True)
class Room:
    """How much of each class is shown, so that the page stays small however many there are."""

    shortcuts: int  # of each class, with pictures
    pictures: int  # in a row
    side: int  # of a picture, in pixels

    @property
    def classes(self) -> int:
        """How many get pictures: three rows for each shortcut, and one that goes against them."""
        return _MAX_PICTURES // (self.pictures * (3 * self.shortcuts + 1))


_ROOMS = (Room(10, 6, 160), Room(3, 6, 144), Room(1, 6, 128), Room(1, 3, 112))


def _room_for(classes: int) -> Room:
    return next((room for room in _ROOMS if classes <= room.classes), _ROOMS[-1])


@dataclass(frozen=True)
class Ablation:
    name: str
    accuracy: Accuracy
    examples: Sequence[tuple[Image.Image, str, str]]  # what the model was shown, its class, and the answer


@dataclass(frozen=True)
class Look:
    path: str
    label: str
    answer: str
    grid: Sequence[float]  # square, from 0 to 1: how much the answer rests on each place


@dataclass(frozen=True, repr=False)
class Audit(NotebookResult):
    dataset: str
    results: dict[str, Any]  # as in audit.json
    evidence: Sequence[Mapping[str, Any]]  # for the first findings
    paths: Sequence[str]  # the slices' rows index these, and `answers`
    answers: Sequence[str]
    slices: Mapping[str, Sequence[ErrorSlice]]  # every class, strongest first
    accuracy: Scores[tuple[str, str]]  # by class and the user's group, or "" without one
    ablations: Sequence[Ablation]
    looks: Sequence[Look]
    command: str

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.results["findings"]

    @property
    def attributes(self) -> dict[str, list[str]]:
        """For each class, the attributes on which its errors gather."""
        return {name: [each.attribute for each in slices] for name, slices in self.slices.items()}

    @property
    def affected(self) -> list[str]:
        """The classes that have slices, the surest first."""
        return sorted(filter(self.slices.__getitem__, self.slices), key=lambda name: self.slices[name][0].log10_p)

    @property
    def scores(self) -> Mapping[str, Mapping[str, Any]]:
        groups = [{"context": each["group"] or "", **each} for each in self.results["groups"]]
        for each in groups:
            del each["group"]
        return {"given": {"mean": self.results["mean"], "worst_group": self.results["worst_group"], "groups": groups}}

    @property
    def verdict(self) -> Verdict:
        results, mean, affected = self.results, self.accuracy.mean, self.affected
        grave = [each for each in self.findings if each["grade"] != "linked"]
        split = {"listed": "", "training": ""}.get(name := results["scored"]["split"], f"{name} ")
        sentences = [f"The model gets {percent(mean.value)} of {mean.count:,} {split}images right."]
        for each in [each for each in grave if not each["twin_of"]][:NAMED_FINDINGS]:
            sentences.append(in_words(each) + (f" {_evidence(each['reliance'])}" if each["reliance"] else ""))
        sentences += filter(None, [confounded_warning(results)])
        sentences += [_sentence(name, self.slices[name]) for name in affected[:NAMED_CLASSES]]
        if grave and ((is_harmful := grave[0]["grade"] == "harmful") or not affected):
            start = "The model relies on a shortcut" if is_harmful else GRADE_NAMES["confounded"]
            return Verdict(f"{start}: {quoted([grave[0]['suspect']])}.", sentences, "bad")
        if self.findings and not grave:
            names = quoted([each["suspect"] for each in self.findings[:NAMED_FINDINGS]])
            sentences.append(f"In these images the class goes with {names}, but no reliance on that was shown.")
        if affected:
            headline = f"The errors follow a pattern in {share_of_classes(len(affected), len(self.slices))}."
            return Verdict(headline, sentences, "bad")
        if mean.correct == mean.count and not results["model"]:
            remedy = "Audit it on images that it has not seen, or give the model itself with --model."
            return Verdict("The model made no errors to explain.", [*sentences, remedy], "neutral")
        headline = f"No reliance was shown on the {len(results['checked']):,} suspects that were checked."
        return Verdict(headline, sentences, "neutral")


def write_audit_report(path: Path, audit: Audit, verdict: Verdict | None = None) -> None:
    room = _room_for(len(audit.affected))
    write_page(
        path,
        "audit.html",
        thumbnail_side=room.side,
        audit=audit,
        verdict=verdict or audit.verdict,
        findings=[each | {"meaning": _meaning(each)} for each in audit.findings],
        in_words=in_words,
        data_uri=data_uri,
        accuracy_in=lambda entry: Accuracy(entry["correct"], entry["count"]),
        room=room,
        groups=sorted(audit.accuracy.groups.items(), key=lambda item: item[1].value),
        false_alarm_rate=FALSE_ALARM_RATE,
    )


def _meaning(finding: Mapping[str, Any]) -> str:
    reliance = finding["reliance"]
    if finding["twin_of"]:
        start = f"This sets much the same images apart as {quoted([finding['twin_of']])}, and is probably the same."
    elif finding["grade"] == "harmful":
        start = "This model relies on it." + " It was found among the model's errors." * finding["from_errors"]
    elif finding["grade"] == "confounded":
        start = (
            f"This tells the classes apart almost alone, and only {finding['against']:,} of {finding['images']:,} "
            "images go against it. That is too few to clear the model of relying on it."
        )
    elif reliance:
        start = "This goes with the class, but the model was not shown to rely on it, apart from any finding above."
    else:
        start = "This goes with the class. Whether the model relies on it could not be measured on these images."
    if not reliance:
        return start
    reference = reliance["reference_pull"]
    return f"{start} {_evidence(reliance)}" + f" A reference probe loses {reference:.0%} there." * (reference >= 0.005)


def _evidence(reliance: Mapping[str, Any]) -> str:
    usual, against, pull = reliance["with"], reliance["against"], reliance["pull"]
    lead = "keeps its lead" if pull < 0.005 else "loses all its lead" if pull >= 1 else f"loses {pull:.0%} of its lead"
    kind = {"training": ""}.get(reliance["images"], f"{reliance['images']} ")
    return (
        f"On {against['count']:,} {kind}images that go against it, the model {lead} for the right class, and gets "
        f"{percent(against['accuracy'])} right, beside {percent(usual['accuracy'])} on those that go with it."
    )


def _sentence(name: str, slices: Sequence[ErrorSlice]) -> str:
    return (
        f"Errors on {quoted([name])} gather on {quoted([each.attribute for each in slices[:3]])}: "
        f"accuracy falls from {percent(slices[0].outside.value)} to {percent(slices[0].inside.value)}."
    )
