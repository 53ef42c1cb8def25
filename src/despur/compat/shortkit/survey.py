"""One pass over the data, to check it and learn its classes, groups and scale. A cell is a class and a group."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from despur.compat.shortkit.rows import Rows, as_floats, check_finite
from despur.errors import DespurError
from despur.limits import MAX_CLASSES

# Rows are scaled to this mean squared length, so that one learning rate suits any embedding's size and units.
SQUARED_LENGTH = 512
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Schema:
    classes: list[Any]  # as the user gave them, sorted
    groups: list[Any]
    cell_labels: Tensor  # [cells]
    cell_groups: Tensor
    scale: Tensor  # [features]: the heads see embeddings × scale + shift
    shift: Tensor

    def by_group(self, values: Tensor) -> Tensor:
        """From [cells, ...] to [groups, ...]."""
        return values.new_zeros(len(self.groups), *values.shape[1:]).index_add_(0, self.cell_groups, values)

    def check(self, data_spec: Mapping[str, Any]) -> None:
        found = {"n_features": len(self.scale), "n_classes": len(self.classes), "n_groups": len(self.groups)}
        for name, count in found.items():
            stated = data_spec.get(name) or count
            if count > stated or (name == "n_features" and count != stated):
                raise DespurError(f"data_spec has {name} = {stated}, but the data has {count}. Correct or omit it.")


class Survey:
    def __init__(self) -> None:
        self.cells: dict[tuple[Hashable, Hashable], int] = {}
        self.rows_seen = {"embeddings": 0, "validation embeddings": 0}
        self._origin = self._sums = self._squares = torch.empty(0)

    def add(self, rows: Rows, training: bool = True) -> Tensor:
        """The cell of each row."""
        where = "embeddings" if training else "validation embeddings"
        cells = []
        for start in range(0, len(rows.labels), _ROWS_AT_ONCE):
            embeddings, labels, groups = (part[start : start + _ROWS_AT_ONCE] for part in rows)
            self._measure(as_floats(embeddings), where, training)
            for row, pair in enumerate(zip(labels.tolist(), groups.tolist(), strict=True), self.rows_seen[where]):
                if pair not in self.cells:
                    _check_value(pair[0], "label", row, where)
                    _check_value(pair[1], "group", row, where)
                    self.cells[pair] = len(self.cells)
                cells.append(self.cells[pair])
            self.rows_seen[where] += len(labels)
        return torch.tensor(cells, dtype=torch.long)

    def schema(self) -> Schema:
        count = self.rows_seen["embeddings"]
        if not count:
            raise DespurError("There are no training rows. Give at least a few of each class.")
        classes, cell_labels = _numbered([label for label, _ in self.cells], "classes")
        groups, cell_groups = _numbered([group for _, group in self.cells], "groups")
        if len(classes) < 2:
            raise DespurError(f"Every row has the label {classes[0]!r}. Give rows of at least two classes.")
        offset = self._sums / count
        variance = self._squares / count - offset**2
        varies = variance > 1e-5 * offset**2
        scale = torch.where(varies, (SQUARED_LENGTH / varies.sum() / variance).sqrt(), 0)
        return Schema(
            classes, groups, cell_labels, cell_groups, scale.float(), (-(self._origin + offset) * scale).float()
        )

    def _measure(self, embeddings: Tensor, where: str, training: bool) -> None:
        check_finite(embeddings, self.rows_seen[where], where)
        if not len(self._origin):
            # Sums are taken about a real row, or a large offset would swamp the variance.
            self._origin = embeddings[0].clone()
            self._sums, self._squares = torch.zeros(2, len(self._origin), dtype=torch.float64)
        if embeddings.shape[1] != len(self._origin):
            raise DespurError(
                f"Row {self.rows_seen[where]} of the {where} has {embeddings.shape[1]} features, "
                f"and earlier rows {len(self._origin)}. Embed them all with one model."
            )
        if training:
            centred = embeddings - self._origin
            self._sums += centred.sum(0)
            self._squares += centred.square_().sum(0)


def _check_value(value: Any, kind: str, row: int, where: str) -> None:
    blank = value.strip().lower() in ("", "nan") if isinstance(value, str) else str(value) in ("None", "nan", "<NA>")
    if blank:
        raise DespurError(f"The {kind} of row {row} of the {where} is missing ({value!r}). Give it one, or remove it.")
    if isinstance(value, Real) and not float(value).is_integer():
        raise DespurError(f"The {kind} of row {row} of the {where} is {value}. Use whole numbers or strings.")


def _numbered(values: list[Any], kind: str) -> tuple[list[Any], Tensor]:
    distinct = sorted(set(values), key=lambda value: (0, value) if isinstance(value, Real) else (1, str(value)))
    if len(distinct) > MAX_CLASSES:
        raise DespurError(f"There are {len(distinct):,} {kind}, and the limit is {MAX_CLASSES:,}. Merge some.")
    numbers = {value: number for number, value in enumerate(distinct)}
    return distinct, torch.tensor([numbers[value] for value in values])
