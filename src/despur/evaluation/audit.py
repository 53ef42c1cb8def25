"""Finding the attributes on which a classifier's errors gather.

Within a class, the images are ranked by an attribute's score, and the top of the ranking is a slice. Errors that have
nothing to do with the images fall into a slice by the hypergeometric law, which gives an exact test. Bonferroni's
correction over every class, attribute and slice size bounds the chance that such errors get any name at all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from despur.evaluation.accuracy import Accuracy

FALSE_ALARM_RATE = 0.001
MAX_ATTRIBUTES_A_CLASS = 5
_SLICE_SHARES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)
# With many images, even a trifling difference is significant.
_MIN_ERROR_RATIO = 1.5
# Attributes that only go along with a stronger one pass the test too, with far less evidence.
_MIN_SHARE_OF_BEST_EVIDENCE = 0.6


@dataclass(frozen=True)
class ErrorSlice:
    attribute: str
    inside: Accuracy  # on the class's images with most of the attribute
    outside: Accuracy  # on its other images
    log10_p: float  # after the correction
    wrong_inside: tuple[int, ...]  # the errors in the slice, most of the attribute first
    right_outside: tuple[int, ...]  # correct images outside it, least of the attribute first


def find_error_slices(
    scores: Tensor, attributes: Sequence[str], labels: Tensor, correct: Tensor
) -> dict[int, list[ErrorSlice]]:
    """The slices of each class that has some, strongest first. `scores` is [images, attributes]."""
    # Shuffled, so that equal scores are not ranked in the order of the files, which errors may follow.
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    present, counts = labels.unique(return_counts=True)
    by_class = shuffled[labels[shuffled].argsort(stable=True)].split(counts.tolist())
    mixed = {
        label: rows for label, rows in zip(present.tolist(), by_class, strict=True) if len(correct[rows].unique()) == 2
    }
    tests = len(mixed) * len(attributes) * len(_SLICE_SHARES)
    found = {}
    for label, rows in mixed.items():
        ranked = rows[scores[rows].argsort(dim=0, descending=True, stable=True)]  # [class's images, attributes]
        if slices := _class_slices(ranked, correct, attributes, tests):
            found[label] = slices
    return found


def log_tail(images: int, errors: int, size: int) -> Tensor:
    """[size + 1]: the log of the chance that `size` of the images, drawn at random, hold at least that many errors."""
    log_chances = torch.from_numpy(scipy.stats.hypergeom.logpmf(range(size + 1), images, errors, size))
    return log_chances.flip(0).logcumsumexp(0).flip(0)


def _class_slices(ranked: Tensor, correct: Tensor, attributes: Sequence[str], tests: int) -> list[ErrorSlice]:
    """First the strongest attribute and those nearly as strong; then any that gathers errors which they leave."""
    log_p, sizes = _best_cuts(~correct[ranked])
    bar = math.log(FALSE_ALARM_RATE / tests)
    candidates = log_p < bar
    if not candidates.any():
        return []
    order = [column for column in log_p.argsort(stable=True).tolist() if candidates[column]]
    alike = [column for column in order if log_p[column] <= _MIN_SHARE_OF_BEST_EVIDENCE * log_p[order[0]]]
    chosen = alike[:3]
    while len(chosen) < MAX_ATTRIBUTES_A_CLASS:
        explained = torch.cat([ranked[: sizes[column], column] for column in chosen])
        left = ranked.T[~torch.isin(ranked.T, explained)].view(len(attributes), -1).T
        further = _best_cuts(~correct[left])[0].masked_fill(~candidates, 0).index_fill(0, torch.tensor(chosen), 0)
        if further.min() >= bar:
            break
        chosen.append(int(further.argmin()))
    chosen = list(dict.fromkeys(chosen + alike))[:MAX_ATTRIBUTES_A_CLASS]
    slices = []
    for column in sorted(chosen, key=order.index):
        inside, outside = ranked[: sizes[column], column], ranked[sizes[column] :, column].flip(0)
        slices.append(
            ErrorSlice(
                attributes[column],
                Accuracy(int(correct[inside].sum()), len(inside)),
                Accuracy(int(correct[outside].sum()), len(outside)),
                (float(log_p[column]) + math.log(tests)) / math.log(10),
                tuple(inside[~correct[inside]].tolist()),
                tuple(outside[correct[outside]].tolist()),
            )
        )
    return slices


def _best_cuts(wrong: Tensor) -> tuple[Tensor, Tensor]:
    """For each column of errors in ranked order, the least log p over the slice sizes, and that size."""
    images, errors = len(wrong), int(wrong[:, 0].sum())
    least = torch.zeros(wrong.shape[1], dtype=torch.float64)
    sizes = torch.zeros(wrong.shape[1], dtype=torch.long)
    for size in sorted({round(share * images) for share in _SLICE_SHARES} - {0, images}):
        inside = wrong[:size].sum(0)
        log_p = log_tail(images, errors, size)[inside]
        better = (log_p < least) & (inside / size >= _MIN_ERROR_RATIO * (errors - inside) / (images - size))
        least, sizes = torch.where(better, log_p, least), sizes.masked_fill(better, size)
    return least, sizes
