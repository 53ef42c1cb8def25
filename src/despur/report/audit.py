"""The report of `despur audit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from despur.evaluation.accuracy import Accuracy, Scores
from despur.evaluation.audit import FALSE_ALARM_RATE, ErrorSlice
from despur.report.page import percent, write_page
from despur.report.verdict import NAMED_CLASSES, Verdict, quoted, share_of_classes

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
class Audit:
    dataset: str
    paths: Sequence[str]  # the slices' rows index these, and `answers`
    answers: Sequence[str]
    slices: Mapping[str, Sequence[ErrorSlice]]  # every class, strongest first
    scores: Scores[tuple[str, str]]  # by class and the user's group, or "" without one
    notices: Sequence[str]
    command: str
    settings: Mapping[str, object]

    @property
    def attributes(self) -> dict[str, list[str]]:
        """For each class, the attributes on which its errors gather."""
        return {name: [each.attribute for each in slices] for name, slices in self.slices.items()}

    @property
    def affected(self) -> list[str]:
        """The classes that have slices, the surest first."""
        return sorted(filter(self.slices.__getitem__, self.slices), key=lambda name: self.slices[name][0].log10_p)


def audit_verdict(audit: Audit) -> Verdict:
    mean, affected = audit.scores.mean, audit.affected
    overall = f"The model gets {percent(mean.value)} of {mean.count:,} images right."
    if mean.correct == mean.count:
        return Verdict("The model made no errors to explain.", [overall, "Audit it on images it has not seen."], "good")
    if not affected:
        limits = "A pattern can still be there, if the errors are few or the vocabulary has no word for it."
        return Verdict("The errors gather on none of the attributes that were tried.", [overall, limits], "neutral")
    sentences = [_sentence(name, audit.slices[name]) for name in affected[:NAMED_CLASSES]]
    headline = f"The errors follow a pattern in {share_of_classes(len(affected), len(audit.slices))}."
    return Verdict(headline, [overall, *sentences], "bad")


def write_audit_report(path: Path, audit: Audit) -> None:
    room = _room_for(len(audit.affected))
    groups: list[tuple[tuple[str, str], Accuracy]] = sorted(audit.scores.groups.items(), key=lambda item: item[1].value)
    write_page(
        path,
        "audit.html",
        thumbnail_side=room.side,
        audit=audit,
        verdict=audit_verdict(audit),
        room=room,
        groups=groups,
        false_alarm_rate=FALSE_ALARM_RATE,
    )


def _sentence(name: str, slices: Sequence[ErrorSlice]) -> str:
    return (
        f"Errors on {quoted([name])} gather on {quoted([each.attribute for each in slices[:3]])}: "
        f"accuracy falls from {percent(slices[0].outside.value)} to {percent(slices[0].inside.value)}."
    )
