"""Batches from loaders, which can only be read from start to end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from despur.compat.shortkit.rows import as_floats, read_batches
from despur.compat.shortkit.schema import Schema, SchemaBuilder
from despur.errors import DespurError
from despur.training.cross_fit import FoldBatch
from despur.training.folds import ALWAYS_TRAINED

_WINDOW_BYTES = 16 * 2**20
_MAX_SORTEDNESS = 0.2


def check_shuffled(loader: Iterable[Any], builder: SchemaBuilder) -> None:
    """Read a training stream into `builder`. One sorted beyond the reach of `shuffled` would teach SGD only its end."""
    alike = defaultdict[int, float](float)
    for window in _windows(_batch(as_floats(rows.embeddings), builder.add(rows)) for rows in read_batches(loader)):
        cells = torch.cat([batch.cells for batch in window]).tolist()
        for cell, count in Counter(cells).items():
            alike[cell] += count * (count - 1) / max(len(cells) - 1, 1)
    # The mean square contingency of window and cell: 0 in random order, 1 for two cells one after the other.
    if sum(alike[cell] / rows for cell, rows in builder.training_rows.items()) - 1 > _MAX_SORTEDNESS:
        raise DespurError("The training rows come sorted by class or group. Shuffle them, or pass a map dataset.")


def stream(loader: Iterable[Any], schema: Schema, stage: str) -> Iterator[FoldBatch]:
    empty = True
    for rows in read_batches(loader):
        embeddings, cells = (
            as_floats(rows.embeddings),
            torch.tensor([schema.numbers.get(pair, -1) for pair in rows.pairs()]),
        )
        if (
            cells < 0
        ).any():  # a loader that samples, or drops its last batch, can hide a rare cell from the first pass
            embeddings, cells = embeddings[cells >= 0], cells[cells >= 0]
        if len(cells):
            empty = False
            yield _batch(embeddings, cells, ALWAYS_TRAINED if stage == "train" else 0)
    if empty:
        raise DespurError(f"The {stage} loader gave no rows on a later pass. Each iteration must start it afresh.")


def shuffled(batches: Iterable[FoldBatch]) -> Iterator[FoldBatch]:
    """As many batches, with the rows of each window in random order."""
    for window in _windows(batches):
        parts = [torch.cat(part) for part in zip(*window, strict=True)]
        for rows in torch.randperm(len(parts[0])).tensor_split(len(window)):
            yield FoldBatch(*(part.index_select(0, rows) for part in parts))


def _batch(embeddings: Tensor, cells: Tensor, fold: int = ALWAYS_TRAINED) -> FoldBatch:
    return FoldBatch(embeddings, cells, torch.full_like(cells, fold))


def _windows(batches: Iterable[FoldBatch]) -> Iterator[list[FoldBatch]]:
    window: list[FoldBatch] = []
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
