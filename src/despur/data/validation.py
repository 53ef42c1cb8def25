"""Checking a `Dataset` that a user's code may have made."""

import os
from dataclasses import replace
from numbers import Integral

from despur.data.dataset import Dataset, Sample
from despur.data.folders import absolute
from despur.errors import DespurError
from despur.limits import MAX_CLASSES, check_count


def validated(dataset: object, source: str) -> Dataset:
    """With tuples for lists, text for names and cells, and absolute paths for those from its root."""
    if not isinstance(dataset, Dataset):
        raise DespurError(f"{source} is a {type(dataset).__name__}. Return a despur.Dataset, or None.")
    names, words, columns = (
        tuple(map(str, each)) for each in (dataset.class_names, dataset.class_words, dataset.columns)
    )
    check_count(len(names), MAX_CLASSES, "classes", source)
    if len(set(names)) < max(len(names), 2) or len(words) != len(names):
        raise DespurError(f"{source} needs two or more different class_names, and class_words for each. Give them.")
    root = absolute(dataset.root)

    def checked(sample: object) -> Sample:
        if not isinstance(sample, Sample) or not isinstance(sample.path, str | os.PathLike):
            raise DespurError(f"{source} has a sample that is no despur.Sample(path, label). Make each one so.")
        if not (isinstance(sample.label, Integral) and 0 <= sample.label < len(names)):
            raise DespurError(
                f"{source} gives {sample.path} the label {sample.label!r}. "
                f"Give its place in class_names, from 0 to {len(names) - 1}."
            )
        if len(sample.columns) != len(columns):
            raise DespurError(f"{source} has {len(columns)} column(s). Give {sample.path} a cell for each.")
        path = os.fspath(sample.path)
        path = path if os.path.isabs(path) else os.path.normpath(root / path)  # noqa: PTH117 - a Path for each is slow
        group, subject = (None if each in (None, "") else str(each) for each in (sample.group, sample.subject))
        return Sample(path, int(sample.label), group, tuple(map(str, sample.columns)), subject)

    train, val, test = (tuple(map(checked, split)) for split in dataset.splits.values())
    for split in (train, val, test):
        if 0 < len(lacking := [sample.path for sample in split if not sample.group]) < len(split):
            raise DespurError(f"{source} gives {lacking[0]} no group. Give one for all of a split, or for none.")
    dataset = replace(dataset, root=root, class_names=names, class_words=words, columns=columns)
    return replace(dataset, train=train, val=val, test=test)
