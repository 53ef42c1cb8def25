"""Batches from loaders, which can only be read from start to end."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from despur.compat.shortkit.rows import as_floats, read_batch
from despur.compat.shortkit.survey import Survey
from despur.errors import DespurError

NO_FOLD = -1
_WINDOW_BYTES = 16 * 2**20
_MAX_SORTEDNESS = 0.2


class Batch(NamedTuple):
    embeddings: Tensor
    cells: Tensor
    folds: Tensor  # the head that must not train on each row


def count_cells(loader: Iterable[Any], survey: Survey) -> Tensor:
    """Survey a training stream. One sorted beyond the reach of `shuffled` is refused: SGD would learn only its end."""
    totals = torch.zeros(2, 0, dtype=torch.float64)
    for window in _windows(_batch(as_floats(rows.embeddings), survey.add(rows)) for rows in map(read_batch, loader)):
        found = torch.cat([batch.cells for batch in window]).bincount(minlength=len(survey.cells)).double()
        alike = found * (found - 1) / (found.sum() - 1).clamp(min=1)
        totals = functional.pad(totals, (0, len(found) - totals.shape[1])) + torch.stack([found, alike])
    # The mean square contingency of window and cell: 0 in random order, 1 for two cells one after the other.
    if (totals[1] / totals[0]).sum() - 1 > _MAX_SORTEDNESS:
        raise DespurError("The training rows come sorted by class or group. Shuffle them, or pass a map dataset.")
    return totals[0].long()


def stream(loader: Iterable[Any], survey: Survey, stage: str) -> Iterator[Batch]:
    empty = True
    for rows in map(read_batch, loader):
        pairs = zip(rows.labels.tolist(), rows.groups.tolist(), strict=True)
        embeddings, cells = as_floats(rows.embeddings), torch.tensor([survey.cells.get(pair, -1) for pair in pairs])
        if (cells < 0).any():  # a loader that samples, or drops its last batch, can hide a rare cell from the survey
            embeddings, cells = embeddings[cells >= 0], cells[cells >= 0]
        if len(cells):
            empty = False
            yield _batch(embeddings, cells)
    if empty:
        raise DespurError(f"The {stage} loader gave no rows on a later pass. Each iteration must start it afresh.")


def shuffled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """As many batches, with the rows of each window in random order."""
    for window in _windows(batches):
        parts = [torch.cat(part) for part in zip(*window, strict=True)]
        for rows in torch.randperm(len(parts[0])).tensor_split(len(window)):
            yield Batch(*(part.index_select(0, rows) for part in parts))


def _batch(embeddings: Tensor, cells: Tensor) -> Batch:
    return Batch(embeddings, cells, torch.full_like(cells, NO_FOLD))


def _windows(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    window: list[Batch] = []
    size = 0
    for batch in batches:
        window.append(batch)
        size += sum(part.nbytes for part in batch)
        if size >= _WINDOW_BYTES:
            yield window
            window.clear()
            size = 0
    if window:
        yield window
