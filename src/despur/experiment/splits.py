"""Which images a run learns from, and which it is scored on."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from despur.copies.search import near_copies
from despur.data.dataset import Dataset, Sample
from despur.data.overlap import Units, find_units, unseen
from despur.data.sampling import draw_shots

_HELD_OUT_SHARE = 0.2
_MOST_SPARE_SCORED = 200

Samples = tuple[Sample, ...]


@dataclass(frozen=True)
class Split:
    dataset: Dataset  # `train` is learned from and `test` is scored
    scored_as: str
    refit_on: Samples  # held-out images, which join the training images for the saved model
    notices: tuple[str, ...]
    units: tuple[int, ...]  # for each of `trained`: copies and one subject's images share a number, and a fold
    unseen: Samples = ()  # training images that a scan's sample leaves out

    @property
    def trained(self) -> Samples:
        return self.dataset.train + self.refit_on


def split_dataset(dataset: Dataset, shots: int | None, seed: int) -> Split:
    """A supplied validation split is never trained or selected on: it is scored, if there is no test split."""
    train, refit_on, notices = draw_shots(dataset, shots, seed).train, Samples(), []
    for scored_as, given in (("test", dataset.test), ("validation", dataset.val)):
        if not given:
            continue
        units = find_units(train + given, near_copies)
        scored, overlaps = unseen(given, train, units)
        if overlaps:
            notices.append(
                f"{len(overlaps):,} {scored_as} image(s) are also training images, near-copies of them or of the same "
                f"subject, and were not scored: {overlaps[0]}."
            )
        if scored:
            break
    else:
        scored_as, spare = "held-out", _spare(dataset, train, seed)
        units = find_units(train + spare, near_copies)
        scored = unseen(spare, train, units)[0]
        if not scored or len({sample.label for sample in scored}) < len({sample.label for sample in spare}):
            train, refit_on = _hold_out(train, units, seed)
            scored = refit_on
    numbers = tuple(units.numbers[sample.path] for sample in train + refit_on)
    if shared := sum(count for count in Counter(numbers).values() if count > 1):
        notices.append(
            f"{shared:,} training images have a copy, a near-copy or their subject among the others, so the "
            f"{len(numbers):,} count as {len(set(numbers)):,}. No split parts those that belong together."
        )
    notices += units.notices
    return Split(replace(dataset, train=train, val=(), test=scored), scored_as, refit_on, tuple(notices), numbers)


def _spare(dataset: Dataset, train: Samples, seed: int) -> Samples:
    """Some of the images that a few-shot draw left over, from subjects that it did not draw if there are any."""
    drawn, subjects = set(train), {sample.subject for sample in train} - {None}
    left = [sample for sample in dataset.train if sample not in drawn]
    fresh = {sample.label for sample in left if sample.subject not in subjects}
    left = [sample for sample in left if sample.subject not in subjects or sample.label not in fresh]
    return draw_shots(replace(dataset, train=tuple(left)), _MOST_SPARE_SCORED, seed).train


def _hold_out(samples: Samples, units: Units, seed: int) -> tuple[Samples, Samples]:
    """A share of each class's units. A unit with several classes is drawn with the rarest of them."""
    sizes = Counter(sample.label for sample in samples)
    contents: dict[int, Counter[int]] = {}
    for sample in samples:
        contents.setdefault(units.numbers[sample.path], Counter())[sample.label] += 1
    members: dict[int, list[int]] = {}
    for unit, labels in contents.items():
        members.setdefault(min(labels, key=lambda label: (sizes[label], label)), []).append(unit)
    draw, held, left = random.Random(seed), set(), sizes.copy()
    for label, own in members.items():
        count = max(round(_HELD_OUT_SHARE * len(own)), min(round(_HELD_OUT_SHARE * sizes[label]), 1))
        # Training keeps at least half of every class.
        own = [unit for unit in own if all(2 * size <= sizes[each] for each, size in contents[unit].items())]
        for unit in draw.sample(own, min(count, len(own))):
            if all(2 * (left[each] - size) >= sizes[each] for each, size in contents[unit].items()):
                held.add(unit)
                left.subtract(contents[unit])
    kept = tuple(sample for sample in samples if units.numbers[sample.path] not in held)
    return kept, tuple(sample for sample in samples if units.numbers[sample.path] in held)
