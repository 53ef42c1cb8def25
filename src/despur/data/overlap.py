"""Images that belong together, as copies or by their subject, and keeping those seen in training out of the scores."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from despur.data.dataset import Dataset, Sample
from despur.data.images import content_digests
from despur.terminal import say

Copies = Callable[[Sequence[str]], NDArray]  # a number for each file, the same for copies


class Units(NamedTuple):
    """A unit is the images that a chain of copies and subjects connects. It must stay on one side of a split."""

    numbers: dict[str, int]  # by path
    pictures: dict[str, int]  # the same, for copies alone
    notices: tuple[str, ...]


class Overlap(NamedTuple):
    path: str  # the image that was left out
    same_as: str  # an image of its unit in an earlier split
    is_copy: bool

    def __str__(self) -> str:
        return f"{self.path} {'is the same as' if self.is_copy else 'has the same subject as'} {self.same_as}"


def exact_copies(paths: Sequence[str]) -> NDArray:
    # Only files of equal size can be equal, which spares reading the others.
    sizes = [os.stat(path).st_size for path in paths]  # noqa: PTH116
    counts = Counter(sizes)
    digests = iter(content_digests([path for path, size in zip(paths, sizes, strict=True) if counts[size] > 1]))
    return _first_equal(next(digests) if counts[size] > 1 else size for size in sizes)


def find_units(samples: Sequence[Sample], copies: Copies) -> Units:
    paths, notices = [sample.path for sample in samples], tuple[str, ...]()
    pictures = _first_equal(copies(paths).tolist())
    sizes = Counter(sample.label for sample in samples)
    shares = Counter(zip(pictures.tolist(), (sample.label for sample in samples), strict=True))
    classes_held = Counter(picture for (picture, label), count in shares.items() if 2 * count > sizes[label] > 2)
    # One picture that is most of several classes is a fixed scene, and its small changes are what is to be learned.
    if len(scene := np.flatnonzero(np.isin(pictures, [each for each, count in classes_held.items() if count > 1]))):
        pictures[scene] = scene[exact_copies([paths[row] for row in scene])]
        notices = (
            f"{len(scene):,} images of several classes show one scene, so only equal files among them count as copies. "
            "If some show the same item or moment, say which with --subject.",
        )
    rows = np.arange(len(samples))
    subjects = _first_equal(sample.subject or row for row, sample in enumerate(samples))
    numbers = connect(len(samples), np.concatenate([np.stack([rows, each], 1) for each in (pictures, subjects)]))
    by_unit, by_picture = (dict(zip(paths, each.tolist(), strict=True)) for each in (numbers, pictures))
    return Units(by_unit, by_picture, notices)


def connect(count: int, pairs: NDArray) -> NDArray:
    """A number for each of `count` things, the same for those that a chain of [pairs, 2] connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)), directed=False)[1]


def drop_overlap(dataset: Dataset, copies: Copies = exact_copies) -> tuple[Dataset, list[Overlap]]:
    """Leave out, and report, test images whose unit is also in train or val, and val images whose unit is in train."""
    if not dataset.val and not dataset.test:
        return dataset, []
    units = find_units(dataset.train + dataset.val + dataset.test, copies)
    val, in_val = unseen(dataset.val, dataset.train, units)
    test, in_test = unseen(dataset.test, dataset.train + val, units)
    for split, found in (("validation", in_val), ("test", in_test)):
        if found:
            say(f"Not scored: {len(found):,} {split} image(s) seen before: {found[0]}")
    return replace(dataset, val=val, test=test), in_test + in_val


def unseen(scored: Sequence[Sample], seen: Sequence[Sample], units: Units) -> tuple[tuple[Sample, ...], list[Overlap]]:
    """The scored images that share no unit with a seen one, and the others."""
    by_unit, by_picture = (
        {numbers[each.path]: each.path for each in seen} for numbers in (units.numbers, units.pictures)
    )
    kept, overlaps = [], []
    for sample in scored:
        if relative := by_unit.get(units.numbers[sample.path]):
            original = by_picture.get(units.pictures[sample.path])
            overlaps.append(Overlap(sample.path, original or relative, bool(original)))
        else:
            kept.append(sample)
    return tuple(kept), overlaps


def _first_equal(values: Iterable[Hashable]) -> NDArray:
    """For each value, the first place where it stands."""
    places: dict[Hashable, int] = {}
    return np.array([places.setdefault(value, place) for place, value in enumerate(values)], int)
