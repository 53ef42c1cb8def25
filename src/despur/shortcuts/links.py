"""The first half of the test: which values go with which classes, beyond chance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
import torch
from torch import Tensor

from despur.shortcuts.attributes.vocabulary import excess
from despur.shortcuts.suspect import UNKNOWN, Suspect

LEVEL = 0.05  # the share of false discoveries that is put up with
# How much larger a share of a class's images must have its values than in the lower half of the classes.
LEAST_EFFECT = 0.25
NO_CONTEXT = "none"


@dataclass(frozen=True, eq=False)
class Link:
    suspect: Suspect
    counts: Tensor  # [classes, values], of independent training images
    cells: Tensor  # [classes, values], bool: the value goes with the class

    @cached_property
    def shares(self) -> Tensor:
        return shares_of(self.counts)

    @cached_property
    def effects(self) -> Tensor:
        """[classes]"""
        return (_excess(self.counts) * self.cells).sum(1)

    @property
    def classes(self) -> Tensor:
        return self.cells.any(1)

    @property
    def named_classes(self) -> Tensor:
        """Those that have something, and do not merely lack it."""
        is_named = [self.suspect.words_for(value) is not None for value in range(self.cells.shape[1])]
        return self.cells[:, is_named].any(1)

    @property
    def strength(self) -> float:
        """0 is chance, and 1 is a value that every image of its classes has and that most other classes lack."""
        return float(self.effects[self.classes].mean().clamp(max=1))

    @cached_property
    def unusual(self) -> Tensor:
        """[classes, values], bool: rarer in the class than in the average class, and not its commonest value."""
        # Less one, so that a lone image does not make its own value usual.
        others = shares_of(self.counts) - 1 / self.counts.sum(1, keepdim=True).clamp(min=1)
        average = self.shares[self.counts.any(1)].mean(0)
        return (others < average) & (self.counts < self.counts.amax(1, keepdim=True)) & ~self.cells

    def against(self, labels: Tensor) -> Tensor:
        """Whether each of the first `len(labels)` images goes against the link."""
        values = self.suspect.values[: len(labels)]
        return self.unusual[labels, values] & (values != UNKNOWN)


def find_links(suspects: Sequence[Suspect], labels: Tensor, rows: Tensor, classes: int) -> list[Link]:
    """Fisher's test of each cell, with Benjamini and Hochberg's control within each suspect and then over them all.

    `rows` are the images that count as evidence. What is part of a class is still among the links.
    """
    suspects = [suspect for suspect in suspects if len(suspect.value_names) > 1]
    tables = [count_table(suspect, labels, rows, classes) for suspect in suspects]
    # Each source has an equal share of the level, so that a hundred words do not drown the surroundings' one test.
    sizes = Counter(suspect.source for suspect in suspects)
    costs = [sizes[suspect.source] * len(sizes) / len(suspects) for suspect in suspects]
    within = [_adjusted_p_values(table) * suspect.tries for suspect, table in zip(suspects, tables, strict=True)]
    weighted = [min(each.min() * cost, 1.0) for each, cost in zip(within, costs, strict=True)]
    discovered = np.asarray(scipy.stats.false_discovery_control(weighted) if suspects else []) <= LEVEL
    links = []
    for index in np.flatnonzero(discovered).tolist():
        level = LEVEL * min(discovered.mean() / costs[index], 1)  # however many others were discovered
        cells = torch.from_numpy(within[index] <= level) & (_excess(tables[index]) > 0)
        if (link := _strong_part(Link(suspects[index], tables[index], cells))).cells.any():
            links.append(link)
    return links


def beside_the_class(link: Link, labels: Tensor) -> Link | None:
    """The link among the classes that it is no part of. None if fewer than two are left."""
    suspect, is_part = link.suspect, (link.cells & torch.as_tensor(link.suspect.inherent)).any(1)
    if not is_part.any():
        return link
    counts = link.counts * ~is_part[:, None]
    if counts.any(1).sum() < 2:
        return None
    # Its words' directions would take those classes with them, if they were erased.
    suspect = replace(
        suspect, values=suspect.values.masked_fill(is_part[labels[: len(suspect.values)]], UNKNOWN), directions=None
    )
    return Link(suspect, counts, link.cells & ~is_part[:, None])


def really_seen(link: Link) -> Link | None:
    """The link without the words that are not seen, and the classes that are then too weak. None if no word is left."""
    suspect, cells = link.suspect, link.cells.clone()
    named = [(label, value) for label, value in cells.nonzero().tolist() if suspect.words_for(value) is not None]
    for cell, is_seen in zip(named, suspect.are_seen(named) if suspect.are_seen else [True] * len(named), strict=True):
        cells[cell] = is_seen
    link = _strong_part(replace(link, cells=cells))
    return link if any(link.cells[cell] for cell in named) else None


def _strong_part(link: Link) -> Link:
    return replace(link, cells=link.cells & (link.effects[:, None] >= LEAST_EFFECT))


def joint_contexts(links: Sequence[Link], labels: Tensor) -> tuple[Tensor, list[str]]:
    """Each image's context, and their names. A suspect with two values gives its value, and another usual or not."""
    parts, names = [torch.zeros_like(labels)], []
    for link in links:
        suspect = link.suspect
        if len(suspect.value_names) == 2:
            parts.append(suspect.values[: len(labels)])
            names.append([*suspect.value_names, f"unknown {suspect.name}"])
        else:
            parts.append(link.against(labels).long())
            names.append([f"usual {suspect.name}", f"unusual {suspect.name}"])
    kinds, contexts = torch.stack(parts, 1).unique(dim=0, return_inverse=True)
    joined = (", ".join(own[value] for own, value in zip(names, kind[1:], strict=True)) for kind in kinds.tolist())
    return contexts, [name or NO_CONTEXT for name in joined]


def count_table(suspect: Suspect, labels: Tensor, rows: Tensor, classes: int) -> Tensor:
    rows = rows[rows < len(suspect.values)]  # one that needs a view has no values for unseen images
    rows, width = rows[suspect.values[rows] != UNKNOWN], len(suspect.value_names)
    return (labels[rows] * width + suspect.values[rows]).bincount(minlength=classes * width).view(classes, width)


def shares_of(counts: Tensor) -> Tensor:
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def _excess(counts: Tensor) -> Tensor:
    known, above = counts.any(1), torch.zeros(counts.shape)
    above[known] = excess(shares_of(counts[known]))
    return above


def _adjusted_p_values(table: Tensor) -> np.ndarray:
    """[classes, values]: of so many of a class's images having a value, or more."""
    counts = table.numpy()
    in_class, with_value = np.broadcast_arrays(counts.sum(1, keepdims=True), counts.sum(0))
    p_values, possible = np.ones(counts.shape), (in_class > 0) & (with_value > 0)
    above = counts * counts.sum() > in_class * with_value
    # Each takes up to a millisecond, and among many classes most are alike.
    cases, case_of = np.unique([counts[above], with_value[above], in_class[above]], axis=1, return_inverse=True)
    p_values[above] = scipy.stats.hypergeom.sf(cases[0] - 1, counts.sum(), *cases[1:])[case_of.ravel()]
    if possible.any():
        p_values[possible] = scipy.stats.false_discovery_control(p_values[possible].clip(0, 1))
    return p_values
