"""Reading embeddings, labels and groups from arrays and from loaders' batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from despur.errors import DespurError

_KEYS = "embeddings", "labels", "group_labels"
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Rows:
    """Also a map dataset, for the loaders that users make."""

    embeddings: np.ndarray  # [rows, features], uncopied: it may be a memory map
    labels: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Any, Any]:
        return as_floats(self.embeddings[index]), self.labels.item(index), self.groups.item(index)

    def take(self, rows: np.ndarray | slice) -> Rows:
        return Rows(self.embeddings[rows], self.labels[rows], self.groups[rows])

    def chunks(self) -> list[Rows]:
        return [self.take(slice(start, start + ROWS_AT_ONCE)) for start in range(0, len(self), ROWS_AT_ONCE)]

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.labels.tolist(), self.groups.tolist(), strict=True)


def read_rows(embeddings: Any, labels: Any, groups: Any) -> Rows:
    if groups is None:
        raise DespurError("group_labels is missing. GroupDRO needs the group of every row.")
    parts = read_embeddings(embeddings), _column(labels, "labels"), _column(groups, "group_labels")
    if len({len(part) for part in parts}) > 1:
        lengths = ", ".join(f"{name} {len(part):,}" for name, part in zip(_KEYS, parts, strict=True))
        raise DespurError(f"The lengths differ: {lengths}. Give one label and one group for each row.")
    return Rows(*parts)


def read_batches(loader: Iterable[Any]) -> Iterator[Rows]:
    """Empty ones are passed over."""
    return filter(len, (batch if isinstance(batch, Rows) else _read_batch(batch) for batch in loader))


def _read_batch(batch: Any) -> Rows:
    parts = [batch[key] for key in _KEYS if key in batch] if isinstance(batch, Mapping) else batch
    if not isinstance(parts, tuple | list) or len(parts) < len(_KEYS):
        raise DespurError(f"A sample lacks its label or its group. Give a tuple or a dict of {', '.join(_KEYS)}.")
    embeddings, labels, groups = parts[:3]
    if isinstance(embeddings, list) and torch.is_tensor(embeddings[0]):
        embeddings = torch.stack(embeddings, 1)  # how a DataLoader collates embeddings that are lists
    return read_rows(embeddings, labels, groups)


def read_embeddings(embeddings: Any) -> np.ndarray:
    array = _array(embeddings, "embeddings")
    if array.ndim != 2 or not array.shape[1]:
        raise DespurError(f"The embeddings have the shape {array.shape}. They must be [rows, features].")
    if array.dtype.kind not in "fiub":
        raise DespurError(f"The embeddings are of the type {array.dtype}. They must be real numbers, with no gaps.")
    return array


def as_floats(embeddings: np.ndarray) -> Tensor:
    floats = np.ascontiguousarray(embeddings, np.float32)
    return torch.from_numpy(floats if floats.flags.writeable else floats.copy())


def check_finite(embeddings: Tensor, first_row: int, where: str) -> None:
    # One sum is far quicker than a test of each value.
    if not embeddings.sum().isfinite():
        row = first_row + int(embeddings.sum(1).isfinite().byte().argmin())
        raise DespurError(f"Row {row} of the {where} holds NaN or infinity. Remove the row, or embed it again.")


def _column(values: Any, name: str) -> np.ndarray:
    array = _array(values, name)
    if array.ndim == 0 or array.size != len(array):
        raise DespurError(f"{name} has the shape {array.shape}. It must hold one value for each row.")
    return array.reshape(-1).astype(str) if array.dtype.kind == "S" else array.reshape(-1)


def _array(values: Any, name: str) -> np.ndarray:
    if torch.is_tensor(values):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError:
        raise DespurError(f"The rows of {name} differ in length. Give each the same number of values.") from None
