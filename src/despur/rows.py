"""Matrices with a row for each image. A small one is a tensor, and a large one is read a part at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

MOST_BYTES_HELD = 2**30
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class LazyRows:
    """Indexing it gives a tensor, and so does multiplying it by one."""

    read: Callable[[Tensor], Tensor]  # from the rows' numbers
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice | list[int]) -> Tensor:
        if isinstance(index, slice):
            return self.read(torch.arange(*index.indices(len(self))))
        return self.read(torch.as_tensor(index, dtype=torch.long))

    def __matmul__(self, other: Tensor) -> Tensor:
        return torch.cat([part @ other for part in self.split(_ROWS_AT_ONCE)])

    def split(self, longest: int) -> Iterator[Tensor]:
        return (self[span] for span in spans(self, longest))


Rows = Tensor | LazyRows


def held_if_small(read: Callable[[Tensor], Tensor], count: int, width: int) -> Rows:
    rows = LazyRows(read, (count, width))
    return rows[:] if count * width * torch.float32.itemsize <= MOST_BYTES_HELD else rows


def first_rows(rows: Rows, count: int | None) -> Rows:
    kept = len(rows) if count is None else min(count, len(rows))
    return rows[:kept] if isinstance(rows, Tensor) else LazyRows(rows.read, (kept, rows.shape[1]))


def side_by_side(matrices: Sequence[Rows], chosen: Tensor) -> Rows:
    """The `chosen` rows of each."""
    width = sum(each.shape[1] for each in matrices)
    return held_if_small(lambda rows: torch.cat([each[chosen[rows]] for each in matrices], 1), len(chosen), width)


def split_columns(rows: Rows, widths: Sequence[int]) -> list[Rows]:
    def between(start: int, end: int) -> Rows:
        if isinstance(rows, Tensor):
            return rows[:, start:end]
        return LazyRows(lambda chosen: rows[chosen][:, start:end], (len(rows), end - start))

    return [between(*ends) for ends in pairwise([0, *accumulate(widths)])]


def spans(rows: Rows, longest: int) -> Iterator[slice]:
    """They cover the rows in order."""
    size = longest if isinstance(rows, Tensor) else min(longest, _ROWS_AT_ONCE)
    return (slice(start, start + size) for start in range(0, len(rows), size))
