"""A suspect is anything that has a value for each image, and might stand in for the class."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from despur.errors import DespurError
from despur.shortcuts.images import Images
from despur.training.folds import UNUSED

Place = Literal["surroundings", "rim", "style"]
UNKNOWN = -1
_MOST_VALUES = 200
# A cut is the best of many, which are worth about this many independent tries.
_TRIES_PER_CUT = 50


@dataclass(frozen=True)
class Suspect:
    name: str
    source: str
    values: Tensor  # [images], into `value_names`, or UNKNOWN
    value_names: Sequence[str]
    words: Sequence[Sequence[str] | None] | None = None  # for each value, if not its name; None for a mere absence
    clarity: Tensor | None = None  # [images]: how clearly each has its value, beside the others that have it
    directions: Tensor | None = None  # [values or 1, dim]: where its words lie in the whole view
    inherent: Tensor | bool = False  # what is part of a class; it broadcasts to [classes, values]
    # Whether a class's images with a value really show its word. That costs texts, so it is asked of links only.
    are_seen: Callable[[Sequence[tuple[int, int]]], list[bool]] | None = None
    lies_in: Place | None = None  # what to swap between images, to change its value
    foreign: bool = False  # it is visible, and certainly no part of any class
    exact: bool = False  # its values were given, not inferred
    verdict_only: bool = False  # no model is trained or chosen on it
    tries: int = 1  # how many forms of it were looked at to find this one

    @property
    def is_visible(self) -> bool:
        """Whether its words describe the picture, as a file's size or a hospital's name does not."""
        return self.lies_in is not None or self.are_seen is not None

    def words_for(self, value: int) -> Sequence[str] | None:
        return [self.value_names[value]] if self.words is None else self.words[value]


@dataclass(frozen=True)
class Unchecked:
    name: str
    why: str


def from_texts(name: str, source: str, texts: Iterable[object], **details: Any) -> Suspect:
    """A value for each text. None and empty texts are unknown, and the rarest are pooled."""
    cells = ["" if text is None else str(text) for text in texts]
    names = [text for text, _ in Counter(filter(None, cells)).most_common(_MOST_VALUES)]
    numbers = {text: number for number, text in enumerate(names)} | {"": UNKNOWN}
    values = torch.tensor([numbers.get(text, len(names)) for text in cells], dtype=torch.long)
    words: list[list[str] | None] = [[name] for name in names]
    if (values == len(names)).any():
        names, words = [*names, "others"], [*words, None]
    return Suspect(name, source, values, names or ["none"], words or [None], **details)


def from_measure(
    name: str,
    source: str,
    measure: Tensor | np.ndarray | Sequence[float],
    images: Images,
    words: tuple[str | None, str | None] | None = None,
    unit: str = "",
    **details: Any,
) -> Suspect:
    """Two or three ranges, cut where that says most about the class. NaN is unknown.

    `words` name the lowest and the highest range; None is the lack of the other. Otherwise their ends do.
    """
    measure = torch.as_tensor(measure, dtype=torch.double)
    check_one_for_each(name, measure, images)
    sample = (images.is_independent & (images.folds != UNUSED)).nonzero()[:, 0]
    tried = cuts = _best_cuts(measure[sample], images.labels[sample])
    if words and None in words:  # something is there or is not, and only the outer cut says which
        cuts = cuts[-1:] if words[1] else cuts[:1]
    values = torch.bucketize(measure, torch.tensor(cuts, dtype=torch.double)).masked_fill(measure.isnan(), UNKNOWN)
    names = named = [_range_name(measure[values == value], unit) for value in range(len(cuts) + 1)]
    if words and cuts:
        named = [words[0] or "", *[""] * (len(cuts) - 1), words[1] or ""]
        names = [words[0] or f"no {words[1]}", *["in between"] * (len(cuts) - 1), words[1] or f"no {words[0]}"]
    clarity = measure.float() * torch.linspace(-1, 1, len(names))[values]
    listed = [[word] if word else None for word in named]
    return Suspect(name, source, values, names, listed, clarity, tries=_TRIES_PER_CUT ** len(tried), **details)


def check_one_for_each(name: str, values: Tensor, images: Images) -> None:
    if values.shape not in ((len(images.paths),), (len(images.with_unseen.paths),)):
        raise DespurError(
            f"The suspect {name!r} has values of the shape {list(values.shape)}. "
            f"Give one for each of the {len(images.paths):,} `images.paths`."
        )


def _best_cuts(measure: Tensor, labels: Tensor) -> list[float]:
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and sas_train.py has no use for it

    known = ~measure.isnan()
    if min(len(labels[known].unique()), len(measure[known].unique())) < 2:
        return []
    classes = labels[known].numpy()
    # Ranks, since the tree works in float32.
    levels, ranks = np.unique(measure[known].numpy(), return_inverse=True)
    grower = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=3, random_state=0)
    tree = grower.fit(ranks[:, None], classes, 1 / np.bincount(classes)[classes]).tree_
    left_over, nodes = tree.impurity * tree.weighted_n_node_samples, np.flatnonzero(tree.children_left > 0)
    gains = left_over[nodes] - left_over[tree.children_left[nodes]] - left_over[tree.children_right[nodes]]
    below = [int(tree.threshold[node]) for node, gain in zip(nodes, gains, strict=True) if gain >= gains[0] / 2]
    return sorted(float(levels[rank] + levels[rank + 1]) / 2 for rank in below)


def _range_name(measure: Tensor, unit: str) -> str:
    if not len(measure):
        return "none"
    low, high = (f"{end:,.0f}" if abs(end) >= 100 else f"{end:.3g}" for end in map(float, measure.aminmax()))
    return (low if low == high else f"{low} to {high}") + unit
