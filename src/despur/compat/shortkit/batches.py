"""Training and held-out batches, from arrays, datasets or loaders.

Rows that can be read in any order are cross-fitted: head k holds out fold k, and is scored on that fold alone.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.rows import ROWS_AT_ONCE, Rows, as_floats, read_batches
from despur.compat.shortkit.schema import Schema, SchemaBuilder
from despur.compat.shortkit.streams import check_shuffled, shuffled, stream
from despur.errors import DespurError
from despur.training.cross_fit import FoldBatch, FoldBatches
from despur.training.folds import ALWAYS_TRAINED, places_in_class
from despur.training.sampling import balanced_weights, draw_rows

# Folds are added until the smallest cell has the first number of held-out rows, or all together the second.
_HELD_OUT_OF_A_CELL, _HELD_OUT_IN_ALL = 200, 20_000
_MAX_FOLDS, _MAX_FOLDED_OUTPUTS = 5, 1_000


def from_loaders(train: Iterable[Any], val: Iterable[Any], config: GroupDROConfig) -> tuple[Schema, FoldBatches]:
    builder = SchemaBuilder()
    check_shuffled(train, builder)
    schema = builder.finish(val)
    counts = schema.by_group(torch.tensor([builder.training_rows[cell] for cell in schema.numbers.values()]))
    passes = lambda: shuffled(stream(train, schema, "train")), lambda: stream(val, schema, "val")
    return schema, FoldBatches(schema, *passes, counts[None], False, config.batch_size, config.torch_device)


def from_datasets(train: Any, val: Any, config: GroupDROConfig) -> tuple[Schema, FoldBatches]:
    """Each is `Rows` or a dataset. `val` may be None, unless `train` is iterable."""
    if isinstance(train, IterableDataset):
        if val is None:
            raise DespurError("An iterable dataset cannot be split. Pass val_dataset as well.")
        return from_loaders(config.loader("train", train), config.loader("val", val), config)

    def validation() -> Iterable[Any]:
        return val.chunks() if isinstance(val, Rows) and not config.has_loader_hooks else config.loader("val", val)

    # Filled in place: small tensors kept from each batch would stop the batches' memory from being reused.
    builder, cells = SchemaBuilder(), torch.empty(len(train), dtype=torch.long)
    chunks = torch.arange(len(train)).split(ROWS_AT_ONCE) if len(train) else ()
    for chunk, rows in zip(chunks, _read(train, chunks, config), strict=True):
        cells[chunk] = builder.add(rows)
    schema = builder.finish(None if val is None else validation())
    groups = schema.groups_of[cells]
    folds = _draw_folds(cells, schema, config) if val is None else torch.full_like(cells, ALWAYS_TRAINED)
    fold_count, held = max(int(folds.max()) + 1, 1), (folds != ALWAYS_TRAINED).nonzero()[:, 0]
    counts = torch.stack([groups[folds != fold].bincount(minlength=len(schema.groups)) for fold in range(fold_count)])
    if val is None and not (len(held) and counts.sum(1).all()):
        raise DespurError(f"{len(cells)} rows are too few to hold out {config.val_fraction:.0%}. Give more rows.")
    # A lone fold's rows are of no use to any head's training.
    used = ((folds == ALWAYS_TRAINED) | (fold_count > 1)).nonzero()[:, 0]
    is_balanced = config.robust and config.balanced_sampling
    weights = balanced_weights(groups[used]) if is_balanced else torch.ones(len(used))

    def batches(order: Tensor, stage: str) -> Iterator[FoldBatch]:
        if config.has_loader_hooks:
            return stream(config.loader(stage, Subset(train, order.tolist())), schema, stage)
        # Of equal size, since a last batch of a few rows would jolt the heads just before they are scored.
        chunks = order.tensor_split(math.ceil(len(order) / (config.batch_size if stage == "train" else ROWS_AT_ONCE)))
        loaded = zip(chunks, _read(train, chunks, config), strict=True)
        return (FoldBatch(as_floats(rows.embeddings), cells[chunk], folds[chunk]) for chunk, rows in loaded)

    return schema, FoldBatches(
        schema,
        lambda: batches(used[draw_rows(weights)], "train"),
        lambda: batches(held, "val") if val is None else stream(validation(), schema, "val"),
        counts,
        is_balanced,
        config.batch_size,
        config.torch_device,
    )


def _read(source: Any, chunks: Sequence[Tensor], config: GroupDROConfig) -> Iterator[Rows]:
    if isinstance(source, Rows):
        return (source.take(chunk.numpy()) for chunk in chunks)
    collate = (config.stage_loader_overrides or {}).get("train", {}).get("collate_fn")
    sampler: Any = (chunk.tolist() for chunk in chunks)
    # A loader draws its workers' seed as it starts. Its own generator keeps the batches the same as an array's.
    seeds = torch.Generator().manual_seed(int(chunks[0][0]) if chunks else 0)
    loader = DataLoader(
        source, batch_sampler=sampler, num_workers=config.num_workers, collate_fn=collate, generator=seeds
    )
    return read_batches(loader)


def _draw_folds(cells: Tensor, schema: Schema, config: GroupDROConfig) -> Tensor:
    """Each fold takes the same share of every cell. The only row of a class or a group always trains."""
    fraction, sizes = config.val_fraction, cells.bincount()
    wanted = min(_HELD_OUT_OF_A_CELL / int(sizes.min()), _HELD_OUT_IN_ALL / len(cells))
    # A loader of the user's does not say which rows it gives, and so cannot serve several folds.
    most = 1 if config.has_loader_hooks else min(_MAX_FOLDS, _MAX_FOLDED_OUTPUTS // len(schema.classes))
    fold_count = max(min(math.ceil(wanted / fraction), int(1 / fraction), most), 1)
    if fold_count == _MAX_FOLDS:
        fraction = max(fraction, min(wanted, 1) / _MAX_FOLDS)
    places = places_in_class(cells) + torch.rand(len(sizes), dtype=torch.float64)[cells]
    folds = (places / sizes[cells] / fraction).long()
    labels, groups = schema.labels_of[cells], schema.groups_of[cells]
    alone = (groups.bincount()[groups] == 1) | (labels.bincount()[labels] == 1)
    return folds.masked_fill((folds >= fold_count) | alone, ALWAYS_TRAINED)
