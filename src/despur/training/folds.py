"""Cross-validation folds that keep copies together, and that stop growing on large sets."""

import torch
from torch import Tensor

ALWAYS_TRAINED, UNUSED = -1, -2
_FOLDS = 5
_MOST_IMAGES, _LEAST_PER_CLASS = 6_000, 20


def assign_folds(labels: Tensor, units: Tensor, seed: int) -> Tensor:
    """Each image's fold. The images of a unit share one, and each class's units are dealt out evenly."""
    units = units.unique(return_inverse=True)[1]
    unit_labels = torch.zeros(int(units.max()) + 1, dtype=torch.long).scatter_reduce(0, units, labels, "amax")
    places = places_in_class(unit_labels, torch.Generator().manual_seed(seed))
    counts = unit_labels.bincount(minlength=int(labels.max()) + 1)
    # A class's only unit is never held out.
    folds = torch.where(counts[unit_labels] > 1, (places + unit_labels) % _FOLDS, ALWAYS_TRAINED)
    # The largest classes give up images first.
    quotas = torch.arange(_LEAST_PER_CLASS, _MOST_IMAGES + 1, _FOLDS)
    fitting = torch.stack([counts.clamp(max=quota).sum() <= _MOST_IMAGES for quota in quotas.tolist()])
    return folds.masked_fill(places >= quotas[(fitting.sum() - 1).clamp(min=0)], UNUSED)[units]


def splits(folds: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The rows to train on and to hold out, for each fold."""
    held = (folds == fold for fold in range(_FOLDS))
    return [((~each & (folds != UNUSED)).nonzero()[:, 0], each.nonzero()[:, 0]) for each in held if each.any()]


def places_in_class(labels: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Each one's place in a shuffle of its class."""
    shuffled = torch.randperm(len(labels), generator=generator)
    order = shuffled[labels[shuffled].argsort(stable=True)]
    counts = labels.bincount()
    places = torch.empty_like(labels)
    places[order] = torch.arange(len(labels)) - (counts.cumsum(0) - counts)[labels[order]]
    return places
