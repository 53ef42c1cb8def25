"""Few-shot draws and the base / new cut, both as CoOp makes them."""

import math
import random
from collections.abc import Iterable
from dataclasses import replace

from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError

_MAX_VALIDATION_SHOTS = 4


def draw_shots(dataset: Dataset, shots: int | None, seed: int) -> Dataset:
    """At most `shots` training images a class, or all of them below 1. Draw before cutting the classes."""
    if shots is None or shots < 1:
        return dataset
    stream = random.Random(seed)
    train = _draw(dataset.train, shots, stream)
    return replace(dataset, train=train, val=_draw(dataset.val, min(shots, _MAX_VALIDATION_SHOTS), stream))


def subsample_classes(dataset: Dataset, which: str) -> Dataset:
    """`base` is the first half of the classes, rounded up, and `new` the rest. Labels start from 0 again."""
    if which == "all":
        return dataset
    if which not in ("base", "new"):
        raise DespurError(f"{which!r} is not a set of classes. Use all, base or new.")
    count = len(dataset.class_names)
    start, stop = (0, math.ceil(count / 2)) if which == "base" else (math.ceil(count / 2), count)
    train, val, test = (
        tuple(replace(each, label=each.label - start) for each in split if start <= each.label < stop)
        for split in dataset.splits.values()
    )
    names, words = dataset.class_names[start:stop], dataset.class_words[start:stop]
    return replace(dataset, class_names=names, class_words=words, train=train, val=val, test=test)


def _draw(samples: Iterable[Sample], shots: int, stream: random.Random) -> tuple[Sample, ...]:
    by_class: dict[int, list[Sample]] = {}
    for sample in samples:
        by_class.setdefault(sample.label, []).append(sample)
    drawn = (stream.sample(members, shots) if len(members) >= shots else members for members in by_class.values())
    return tuple(sample for members in drawn for sample in members)
