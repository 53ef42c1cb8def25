"""One pass over the data, to check it and learn its classes, groups and scale."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from despur.compat.shortkit.rows import Rows, as_floats, check_finite, read_batches
from despur.errors import DespurError
from despur.evaluation.cells import Cells
from despur.limits import MAX_CLASSES
from despur.training.stacked_heads import SQUARED_LENGTH


@dataclass(frozen=True)
class Schema(Cells):
    numbers: Mapping[tuple[Hashable, Hashable], int]  # each label and group's cell
    scale: Tensor  # [features]: the heads see embeddings × scale + shift
    shift: Tensor

    @property
    def sizes(self) -> dict[str, int]:
        return {"n_features": len(self.scale), "n_classes": len(self.classes), "n_groups": len(self.groups)}

    def check(self, data_spec: Mapping[str, Any]) -> None:
        for name, count in self.sizes.items():
            stated = data_spec.get(name) or count
            if count > stated or (name == "n_features" and count != stated):
                raise DespurError(f"data_spec has {name} = {stated}, but the data has {count}. Correct or omit it.")


class SchemaBuilder:
    def __init__(self) -> None:
        self.cells: dict[tuple[Hashable, Hashable], int] = {}
        self.training_rows = Counter[int]()  # by cell
        self._origin = self._moments = torch.empty(0)
        self._rows_seen = 0

    def add(self, rows: Rows) -> Tensor:
        """Take in training rows, and give the cell of each."""
        embeddings, cells = self._read(rows, "embeddings")
        self.training_rows.update(cells)
        centred = embeddings - self._origin
        self._moments += torch.stack([centred.sum(0), centred.square_().sum(0)])
        return torch.tensor(cells, dtype=torch.long)

    def finish(self, validation: Iterable[Any] | None) -> Schema:
        count, self._rows_seen = self._rows_seen, 0
        if not count:
            raise DespurError("There are no training rows. Give at least a few of each class.")
        if validation is not None:
            for rows in read_batches(validation):
                self._read(rows, "validation embeddings")
            if not self._rows_seen:
                raise DespurError("There are no validation rows. Give some that are not among the training rows.")
        classes, cell_labels = _numbered([label for label, _ in self.cells], "classes")
        groups, cell_groups = _numbered([group for _, group in self.cells], "groups")
        if len(classes) < 2:
            raise DespurError(f"Every row has the label {classes[0]!r}. Give rows of at least two classes.")
        offset, square = self._moments / count
        varies = (variance := square - offset**2) > 1e-5 * offset**2
        scale = torch.where(varies, (SQUARED_LENGTH / varies.sum() / variance).sqrt(), 0)
        shift = -(self._origin + offset) * scale
        return Schema(classes, groups, cell_labels, cell_groups, self.cells, scale.float(), shift.float())

    def _read(self, rows: Rows, where: str) -> tuple[Tensor, list[int]]:
        embeddings, cells = as_floats(rows.embeddings), []
        check_finite(embeddings, self._rows_seen, where)
        if not len(self._origin):
            # Sums are taken about a real row, or a large offset would swamp the variance.
            self._origin, self._moments = embeddings[0].clone(), torch.zeros(2, embeddings.shape[1]).double()
        if embeddings.shape[1] != len(self._origin):
            raise DespurError(
                f"Row {self._rows_seen} of the {where} has {embeddings.shape[1]} features, "
                f"and earlier rows {len(self._origin)}. Embed them all with one model."
            )
        for row, pair in enumerate(rows.pairs(), self._rows_seen):
            if pair not in self.cells:
                _check_value(pair[0], "label", row, where)
                _check_value(pair[1], "group", row, where)
            cells.append(self.cells.setdefault(pair, len(self.cells)))
        self._rows_seen += len(rows)
        return embeddings, cells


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
