"""Taking a shortcut's directions out of the features."""

import torch
from torch import Tensor
from torch.nn import functional

# What it costs to use a direction, beside a cost of 1 for any other.
_ERASED, _DAMPED = 1000.0, 30.0
_LEAST_EVIDENCE, _MOST_SHIFTS = 4, 12


def eraser(directions: Tensor) -> Tensor:
    """[dim, dim], symmetric. It shrinks each of `directions` [k, dim] the more, the longer that is."""
    _, lengths, axes = torch.linalg.svd(directions, full_matrices=False)
    return torch.eye(directions.shape[1]) - axes.T * (1 - (1 + lengths**2).rsqrt()) @ axes


def erased(directions: Tensor) -> Tensor:
    return _ERASED**0.5 * functional.normalize(directions, dim=1)


def within_class_shifts(features: Tensor, labels: Tensor, values: Tensor) -> Tensor:
    """[k, dim]: how each value moves the features with the class held equal, where enough images show that."""
    design = functional.one_hot(values + 1)[:, 1:].float()
    in_class = functional.one_hot(labels).float()
    design -= in_class @ (in_class.T @ design / in_class.sum(0).clamp(min=1)[:, None])
    gram = design.T @ design
    evidence = gram.diag().topk(min(_MOST_SHIFTS, len(gram)))
    shifts = torch.linalg.solve(gram + 2 * torch.eye(len(gram)), design.T @ features)
    return shifts[evidence.indices[evidence.values >= _LEAST_EVIDENCE]]


def swap_directions(moves: Tensor, changes: Tensor) -> Tensor:
    """`moves` [swaps, dim] are what swapping did to features of unit spread, and `changes` to the one-hot values.

    What the changes explain is erased, along with what any swap does. The rest is damped.
    """
    design = functional.pad(changes, (0, 1), value=1.0)
    explained = design @ (design.pinverse(1e-4) @ moves)
    return torch.cat([_ERASED**0.5 * explained, _DAMPED**0.5 * moves]) / max(len(moves), 1) ** 0.5
