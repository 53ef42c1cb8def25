"""Drawing every group equally often."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.data import Sampler


def balanced_weights(groups: Tensor) -> Tensor:
    """1 / |its group| for each row, on the CPU. `groups` [rows] holds any integers, on any device."""
    _, members, counts = groups.cpu().unique(return_inverse=True, return_counts=True)
    return 1 / counts[members].double()


def draw_rows(weights: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One epoch's rows in random order, each drawn in proportion to its weight.

    Systematic sampling: every row's count is within one of its expectation, so an epoch holds as many different rows
    as the weights allow, which independent draws do not.
    """
    size = len(weights)
    order = torch.randperm(size, generator=generator)
    ends = weights[order].double().cumsum(0)
    start = torch.rand(1, generator=generator, dtype=torch.float64)
    points = (torch.arange(size) + start) * (ends[-1] / size)
    drawn = order[torch.searchsorted(ends, points, right=True).clamp(max=size - 1)]
    return drawn[torch.randperm(size, generator=generator)]


class GroupBalancedSampler(Sampler[int]):
    """For a `DataLoader`: an epoch as long as the dataset, in which every group has the same share."""

    def __init__(self, groups: Tensor | Sequence[int], generator: torch.Generator | None = None) -> None:
        self.weights = balanced_weights(torch.as_tensor(groups))
        self.generator = generator

    def __len__(self) -> int:
        return len(self.weights)

    def __iter__(self) -> Iterator[int]:
        return iter(draw_rows(self.weights, self.generator).tolist())
