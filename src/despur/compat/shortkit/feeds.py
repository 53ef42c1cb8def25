"""Training and held-out batches, from arrays, datasets or loaders.

Rows that can be read in any order are cross-fitted: head k holds out fold k, and is scored on that fold alone.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, default_collate

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.rows import Rows, as_floats, read_batch
from despur.compat.shortkit.streams import NO_FOLD, Batch, count_cells, shuffled, stream
from despur.compat.shortkit.survey import Schema, Survey
from despur.errors import DespurError
from despur.training.sampling import balanced_weights, draw_rows

# Folds are added until the smallest cell has the first number of held-out rows, or all together the second.
_HELD_OUT_OF_A_CELL, _HELD_OUT_IN_ALL = 200, 20_000
_MAX_FOLDS = 5
_MAX_FOLDED_OUTPUTS = 1_000
_ROWS_PER_SCORING = 256


@dataclass(frozen=True)
class Feed:
    schema: Schema
    train: Callable[[], Iterator[Batch]]  # one pass
    held_out: Callable[[int], Iterator[Batch]]  # the rows of one fold
    group_counts: Tensor  # [folds, groups]: what each head trains on
    balanced: bool


class Table:
    """Arrays or a map dataset, surveyed in order."""

    def __init__(self, source: Any, survey: Survey, config: GroupDROConfig, training: bool = True) -> None:
        self.source, self.survey, self.config = source, survey, config
        if isinstance(source, Rows):
            self.cells = survey.add(source, training)
            return
        # Filled in place: small tensors kept from each batch would stop the batches' memory from being reused.
        self.cells = torch.empty(len(source), dtype=torch.long)
        chunks = torch.arange(len(source)).split(config.batch_size) if len(source) else ()
        for chunk, rows in zip(chunks, self._load(chunks), strict=True):
            self.cells[chunk] = survey.add(rows, training)

    def batches(self, order: Tensor, folds: Tensor, stage: str) -> Iterator[Batch]:
        if self.config.has_loader_hooks:
            dataset = _RowDataset(self.source) if isinstance(self.source, Rows) else self.source
            yield from stream(self.config.loader(stage, Subset(dataset, order.tolist())), self.survey, stage)
            return
        size = self.config.batch_size if stage == "train" else _ROWS_PER_SCORING
        # Of equal size, since a last batch of a few rows would jolt the heads just before they are scored.
        count = math.ceil(len(order) / size)
        if not count:
            return
        chunks = order.tensor_split(count)
        if isinstance(self.source, Rows):
            embeddings = (self.source.embeddings[chunk.numpy()] for chunk in chunks)
        else:
            embeddings = (rows.embeddings for rows in self._load(chunks))
        cells, chunk_folds = self.cells[order].tensor_split(count), folds[order].tensor_split(count)
        yield from map(Batch, map(as_floats, embeddings), cells, chunk_folds)

    def _load(self, chunks: Sequence[Tensor]) -> Iterator[Rows]:
        collate = (self.config.stage_loader_overrides or {}).get("train", {}).get("collate_fn", default_collate)
        sampler: Any = (chunk.tolist() for chunk in chunks)
        # A loader draws its workers' seed as it starts. Its own generator keeps the batches the same as an array's.
        seeds = torch.Generator().manual_seed(int(chunks[0][0]) if chunks else 0)
        workers = self.config.num_workers
        return map(
            read_batch,
            DataLoader(self.source, batch_sampler=sampler, num_workers=workers, collate_fn=collate, generator=seeds),
        )


class _RowDataset(torch.utils.data.Dataset[tuple[Tensor, Any, Any]]):
    def __init__(self, rows: Rows) -> None:
        self.embeddings, self.labels, self.groups = rows.embeddings, rows.labels.tolist(), rows.groups.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Any, Any]:
        return as_floats(self.embeddings[index]), self.labels[index], self.groups[index]


def feed_from_data(train: Any, val: Any, config: GroupDROConfig) -> Feed:
    """Each is `Rows` or a dataset. `val` may be None, unless `train` is iterable."""
    if isinstance(train, IterableDataset):
        if val is None:
            raise DespurError("An iterable dataset cannot be split. Pass val_dataset as well.")
        return feed_from_loaders(config.loader("train", train), config.loader("val", val))
    survey = Survey()
    table = Table(train, survey, config)
    held_out = None if val is None else _survey_validation(val, survey, config)
    schema = survey.schema()
    groups = schema.cell_groups[table.cells]
    folds = torch.full_like(groups, NO_FOLD) if held_out else _draw_folds(table.cells, schema, config)
    fold_count = max(int(folds.max()) + 1, 1)
    # A lone fold's rows are of no use to any head's training.
    used = (folds < (0 if fold_count == 1 else fold_count)).nonzero()[:, 0]
    counts = torch.stack([groups[folds != fold].bincount(minlength=len(schema.groups)) for fold in range(fold_count)])
    if not held_out and (folds.max() == NO_FOLD or not counts.sum(1).all()):
        raise DespurError(f"{len(groups)} rows are too few to hold out {config.val_fraction:.0%}. Give more rows.")
    balanced = config.robust and config.balanced_sampling
    weights = balanced_weights(groups[used]) if balanced else torch.ones(len(used))
    return Feed(
        schema,
        train=lambda: table.batches(used[draw_rows(weights)], folds, "train"),
        held_out=held_out or (lambda fold: table.batches((folds == fold).nonzero()[:, 0], folds, "val")),
        group_counts=counts,
        balanced=balanced,
    )


def feed_from_loaders(train: Iterable[Any], val: Iterable[Any]) -> Feed:
    survey = Survey()
    counts = count_cells(train, survey)
    held_out = _survey_stream(val, survey)
    schema = survey.schema()
    counts = torch.cat([counts, counts.new_zeros(len(survey.cells) - len(counts))])
    return Feed(
        schema,
        lambda: shuffled(stream(train, survey, "train")),
        held_out,
        schema.by_group(counts)[None],
        balanced=False,
    )


def _survey_validation(val: Any, survey: Survey, config: GroupDROConfig) -> Callable[[int], Iterator[Batch]]:
    if not isinstance(val, Rows):
        return _survey_stream(config.loader("val", val), survey)
    table = Table(val, survey, config, training=False)
    _require_validation_rows(survey)
    return lambda _: table.batches(torch.arange(len(table.cells)), torch.zeros_like(table.cells), "val")


def _survey_stream(val: Iterable[Any], survey: Survey) -> Callable[[int], Iterator[Batch]]:
    for batch in val:
        survey.add(read_batch(batch), training=False)
    _require_validation_rows(survey)
    return lambda _: stream(val, survey, "val")


def _require_validation_rows(survey: Survey) -> None:
    if not survey.rows_seen["validation embeddings"]:
        raise DespurError("There are no validation rows. Give some that are not among the training rows.")


def _draw_folds(cells: Tensor, schema: Schema, config: GroupDROConfig) -> Tensor:
    """Each fold takes the same share of every cell. The only row of a class or a group always trains."""
    fraction = config.val_fraction
    labels, groups = schema.cell_labels[cells], schema.cell_groups[cells]
    sizes, group_sizes = cells.bincount(), groups.bincount()
    wanted = min(_HELD_OUT_OF_A_CELL / int(sizes.min()), _HELD_OUT_IN_ALL / len(cells))
    # A loader of the user's does not say which rows it gives, and so cannot serve several folds.
    most = 1 if config.has_loader_hooks else min(_MAX_FOLDS, _MAX_FOLDED_OUTPUTS // len(schema.classes))
    fold_count = max(min(math.ceil(wanted / fraction), int(1 / fraction), most), 1)
    if fold_count == _MAX_FOLDS:
        fraction = max(fraction, min(wanted, 1) / _MAX_FOLDS)

    order = torch.randperm(len(cells))
    order = order[cells[order].argsort(stable=True)]
    ranks = torch.empty_like(order).scatter_(0, order, torch.arange(len(order))) - (sizes.cumsum(0) - sizes)[cells]
    folds = ((ranks + torch.rand(len(sizes), dtype=torch.float64)[cells]) / sizes[cells] / fraction).long()
    alone = (group_sizes[groups] == 1) | (labels.bincount()[labels] == 1)
    return folds.masked_fill((folds >= fold_count) | alone, NO_FOLD)
