"""Measuring one scale for a dataset, and giving it to its images."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from despur.data.dataset import Dataset, Sample
from despur.data.decoding import Deep, decode, storage
from despur.data.images import scaled
from despur.data.scale import Range, Scale, best_backdrop, common_range, contrasts, own_range

_MOST_HEADERS_READ = 1000
_MOST_DECODED = 48


def with_scale(dataset: Dataset) -> Dataset:
    """Every path carries the scale. One that is not yet set is measured, on the training images if there are any."""
    scale = dataset.scale if dataset.scale != Scale() else _measure(dataset.train or dataset.samples)
    if scale == Scale():
        return dataset
    train, val, test = (
        tuple(replace(sample, path=scaled(sample.path, scale)) for sample in split) for split in dataset.splits.values()
    )
    return replace(dataset, train=train, val=val, test=test, scale=scale)


def _measure(samples: Sequence[Sample]) -> Scale:
    ranges: dict[str, list[Range]] = defaultdict(list)
    shown = []
    for path in _telling_paths(samples):
        try:
            decoded = decode(path)
        except Exception:  # a damaged file, which whatever needs its pixels reports
            continue
        if isinstance(decoded, Deep):
            ranges[decoded.kind].append(own_range(decoded.values))
        if decoded.alpha if isinstance(decoded, Deep) else decoded.has_transparency_data:
            shown.append(contrasts(Scale().as_8_bit(decoded).convert("RGBA")))
    return Scale({kind: common_range(own) for kind, own in ranges.items()}, best_backdrop(shown) if shown else None)


def _telling_paths(samples: Sequence[Sample]) -> Iterator[str]:
    """Some deep or transparent files of each extension, from each class in turn."""
    drawn = [sample for sample in samples if not sample.path.lower().endswith((".jpg", ".jpeg"))]
    random.Random(0).shuffle(drawn)
    turns: dict[str, list[tuple[int, str]]] = defaultdict(list)
    taken = Counter[tuple[str, int]]()
    for sample in drawn:
        extension = sample.path.rpartition(".")[2].lower()
        extension = extension if extension[:1].isalpha() and extension.isalnum() else ""
        taken[extension, sample.label] += 1
        turns[extension].append((taken[extension, sample.label], sample.path))
    for own in turns.values():
        paths = (path for _, path in sorted(own, key=lambda turn: turn[0])[:_MOST_HEADERS_READ])
        yield from islice((path for path in paths if storage(path) != "ordinary"), _MOST_DECODED)
