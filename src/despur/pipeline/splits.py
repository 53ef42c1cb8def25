"""Which images a run learns from, and which it is scored on."""

import random
from dataclasses import dataclass, replace

from despur.data.dataset import Dataset, Sample
from despur.data.images import content_digest
from despur.data.overlap import drop_overlap
from despur.data.sampling import draw_shots

_HELD_OUT_SHARE = 0.2
_MOST_SPARE_SCORED = 200


@dataclass(frozen=True)
class Split:
    dataset: Dataset  # `train` is learned from and `test` is scored
    scored_as: str
    refit_on: tuple[Sample, ...]  # held-out images, which join the training images for the saved model
    notices: tuple[str, ...]
    units: tuple[int, ...]  # for each of `trained`: copies and one subject's images share a number, and a fold

    @property
    def trained(self) -> tuple[Sample, ...]:
        return self.dataset.train + self.refit_on


def split_dataset(dataset: Dataset, shots: int | None, seed: int) -> Split:
    """A supplied validation split is never trained or selected on: it is scored, if there is no test split."""
    train, refit_on = draw_shots(dataset, shots, seed).train, tuple[Sample, ...]()
    scored, scored_as = (dataset.test, "test") if dataset.test else (dataset.val, "validation")
    if not scored:
        drawn = set(train)
        spare = replace(dataset, train=tuple(sample for sample in dataset.train if sample not in drawn))
        scored, scored_as = draw_shots(spare, _MOST_SPARE_SCORED, seed).train, "held-out"
    if not scored:
        train, scored = _hold_out(train, seed)
        refit_on = scored
    kept, overlaps = drop_overlap(replace(dataset, train=train, val=(), test=scored))
    notices: tuple[str, ...] = ()
    if overlaps:
        example = f"{overlaps[0].path} is the same as {overlaps[0].same_as}"
        notices = (f"{len(overlaps):,} {scored_as} image(s) are also training images, and were not scored: {example}.",)
    numbers: dict[bytes, int] = {}
    units = tuple(numbers.setdefault(content_digest(sample.path), len(numbers)) for sample in train + refit_on)
    return Split(kept, scored_as, refit_on, notices, units)


def _hold_out(samples: tuple[Sample, ...], seed: int) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
    members: dict[int, list[int]] = {}
    for row, sample in enumerate(samples):
        members.setdefault(sample.label, []).append(row)
    draw = random.Random(seed)
    held = {row for rows in members.values() for row in draw.sample(rows, round(_HELD_OUT_SHARE * len(rows)))}
    return tuple(each for row, each in enumerate(samples) if row not in held), tuple(
        samples[row] for row in sorted(held)
    )
