"""The other columns of the user's table."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from despur.names import is_meaningless, loose, name_to_words
from despur.shortcuts.attributes.vocabulary import PART_OF_CLASS, attribute_vectors, standard_scores
from despur.shortcuts.images import Images
from despur.shortcuts.links import count_table
from despur.shortcuts.suspect import Suspect, Unchecked, from_measure, from_texts

SOURCE = "your table"
_MOST_CODES = 12  # a column with more different numbers is a measure
_MOST_VALUES_PER_CLASS = 10
_LABEL_HEADING = re.compile(r"\b(labels?|class(es)?|target|category|y)\b")


def table_columns(images: Images) -> Iterator[Suspect | Unchecked]:
    images = images.with_unseen
    for place, heading in enumerate(images.dataset.columns):
        yield from_column(heading, SOURCE, [sample.columns[place] for sample in images.samples], images)


def group_column(images: Images) -> Iterator[Suspect]:
    images = images.with_unseen
    if any(sample.group for sample in images.dataset.train):
        yield from_texts(
            "group", SOURCE, [sample.group or "" for sample in images.samples], exact=True, verdict_only=True
        )


def from_column(heading: str, source: str, cells: Sequence[str], images: Images) -> Suspect | Unchecked:
    numbers = {cell: _number(cell) for cell in set(cells)}
    counted = sum(not math.isnan(number) for number in numbers.values())
    # A few cells such as "n/a" do not make a column of numbers text.
    if counted > max(_MOST_CODES, images.classes) and len(numbers) - counted <= 3:
        measure = torch.tensor([numbers[cell] for cell in cells], dtype=torch.double)
        return from_measure(heading, source, measure, images, exact=True)
    spelled: dict[str, str] = {}
    suspect = from_texts(heading, source, [spelled.setdefault(loose(cell), cell) for cell in cells], exact=True)
    table = count_table(suspect, images.labels, torch.arange(len(images.labels)), images.classes) > 0
    named = table[:, [bool(words) for words in suspect.words or ()]]
    fixes_class, fixed_by_class = bool((named.sum(0) <= 1).all()), bool((table.sum(1) <= 1).all())
    if fixes_class and len(numbers) > _MOST_VALUES_PER_CLASS * images.classes:
        return Unchecked(heading, "It has too many values, each within one class, as a column of names or ids has.")
    if table.any(0).sum() > 1 and (fixes_class or fixed_by_class) and _restates(suspect, table, images):
        return replace(suspect, inherent=True)
    return suspect


def _restates(suspect: Suspect, table: torch.Tensor, images: Images) -> bool:
    """One hospital for each class matches the label as well as its copy does. Only words tell them apart."""
    names = [loose(name) for name in images.dataset.class_names]
    if _LABEL_HEADING.search(loose(suspect.name)) or loose(suspect.name) in names:
        return True
    labels, values = table.nonzero().T
    cells = [suspect.value_names[value] for value in values.tolist()]
    if all(loose(cell) == names[label] for cell, label in zip(cells, labels.tolist(), strict=True)):
        return True
    words = [name_to_words(suspect.name if is_meaningless(cell) else cell) for cell in cells]
    nearness = standard_scores(images.backbone, images.class_vectors, attribute_vectors(images.backbone, words))
    return bool((nearness[labels, torch.arange(len(words))] >= PART_OF_CLASS).float().mean() >= 0.5)


def _number(cell: str) -> float:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
