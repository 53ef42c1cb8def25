"""Keeping images that were trained or selected on out of the scores."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from despur.data.dataset import Dataset, Sample
from despur.data.images import content_digest
from despur.terminal import say


class Overlap(NamedTuple):
    path: str  # the image that was left out
    same_as: str  # its copy in an earlier split


def drop_overlap(dataset: Dataset) -> tuple[Dataset, list[Overlap]]:
    """Leave out, and report, test images that are also in train or val, and val images that are also in train."""
    val, in_val = _without_copies(dataset.val, dataset.train)
    test, in_test = _without_copies(dataset.test, dataset.train + val)
    for split, found in (("validation", in_val), ("test", in_test)):
        if found:
            say(f"Not scored: {len(found):,} {split} image(s) seen before, such as {' = '.join(found[0])}")
    return replace(dataset, val=val, test=test), in_test + in_val


def _without_copies(scored: Sequence[Sample], seen: Sequence[Sample]) -> tuple[tuple[Sample, ...], list[Overlap]]:
    if not scored:
        return (), []
    # Only files of equal size can be equal, which spares reading the others.
    sizes = {sample.path: os.stat(sample.path).st_size for sample in (*scored, *seen)}  # noqa: PTH116
    shared_sizes = {sizes[sample.path] for sample in scored} & {sizes[sample.path] for sample in seen}
    originals = {content_digest(sample.path): sample.path for sample in seen if sizes[sample.path] in shared_sizes}
    kept, overlaps = [], []
    for sample in scored:
        if sizes[sample.path] in shared_sizes and (original := originals.get(content_digest(sample.path))):
            overlaps.append(Overlap(sample.path, original))
        else:
            kept.append(sample)
    return tuple(kept), overlaps
