"""The report of `despur run`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from despur.report.content import Change, Evaluation, RunContent
from despur.report.page import write_page
from despur.report.verdict import by_strength, run_verdict

_MAX_PICTURES = 1_500
_MAX_CHANGES = 16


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


def room_for(classes: int) -> Room:
    return next((room for room in _ROOMS if classes <= room.classes), _ROOMS[-1])


def write_report(path: str | Path, content: RunContent) -> None:
    affected = by_strength(content.classes)
    room = room_for(len(affected))
    write_page(
        path,
        "run.html",
        thumbnail_side=room.side,
        content=content,
        verdict=run_verdict(content),
        room=room,
        affected=affected,
        unaffected=[each.name for each in content.classes if not each.shortcuts],
        strongest=max((s.strength for each in affected for s in each.shortcuts), default=1),
        groups=_worst_first(content.evaluation) if content.evaluation else [],
        fixed=_from_each_class(content.fixed),
        introduced=_from_each_class(content.introduced),
    )


def _worst_first(evaluation: Evaluation) -> list[tuple[str, str]]:
    compared = evaluation.models[-2:]
    return sorted(compared[-1].groups, key=lambda group: min(model.groups[group].value for model in compared))


def _from_each_class(changes: Sequence[Change]) -> list[Change]:
    by_class: dict[str, list[Change]] = {}
    for change in changes:
        by_class.setdefault(change.label, []).append(change)
    largest = sorted(by_class.values(), key=len, reverse=True)[:_MAX_CHANGES]
    return list(filter(None, chain.from_iterable(zip_longest(*largest))))[:_MAX_CHANGES]
