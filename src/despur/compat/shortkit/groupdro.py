"""The detector. Its interface, and this module's name, follow ShortKit-ML's."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from despur.compat.shortkit.batches import from_datasets, from_loaders
from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.results import build_results
from despur.compat.shortkit.rows import ROWS_AT_ONCE, as_floats, check_finite, read_embeddings, read_rows
from despur.compat.shortkit.schema import Schema
from despur.errors import DespurError
from despur.report.groupdro import summarise, write_report
from despur.terminal import progress
from despur.training.cross_fit import CrossFit, FoldBatches
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.stacked_heads import StackedHeads

__all__ = ["GroupDROConfig", "GroupDRODetector"]


class GroupDRODetector:
    """Trains a GroupDRO head on embeddings, and rates the risk of a shortcut by a plain head trained beside it."""

    def __init__(self, config: GroupDROConfig | None = None) -> None:
        self.config = config or GroupDROConfig()
        self.model_: nn.Module | None = None  # from embeddings to logits, in the order of `classes_`
        self.classes_ = np.empty(0)
        self.results_: dict[str, Any] = {}

    def fit(self, embeddings: Any, labels: Any, group_labels: Any = None) -> Self:
        return self._fit(from_datasets, read_rows(embeddings, labels, group_labels), None)

    def fit_with_val(
        self,
        train_embeddings: Any,
        train_labels: Any,
        train_group_labels: Any,
        val_embeddings: Any,
        val_labels: Any,
        val_group_labels: Any,
    ) -> Self:
        train = read_rows(train_embeddings, train_labels, train_group_labels)
        val = read_rows(val_embeddings, val_labels, val_group_labels)
        return self._fit(from_datasets, train, val)

    def fit_dataset(self, dataset: Any, val_dataset: Any = None, data_spec: Mapping[str, Any] | None = None) -> Self:
        """Samples are tuples or dicts of `embeddings`, `labels` and `group_labels`. They are read a batch at a time."""
        return self._fit(from_datasets, dataset, val_dataset, data_spec)

    def fit_loaders(
        self, train_loader: Iterable[Any], val_loader: Iterable[Any], data_spec: Mapping[str, Any] | None = None
    ) -> Self:
        return self._fit(from_loaders, train_loader, val_loader, data_spec)

    @torch.no_grad()
    def predict(self, embeddings: Any) -> np.ndarray:
        """The GroupDRO head's label for each row, as labels were given to `fit`."""
        features = self.get_report()["metadata"]["n_features"]
        assert self.model_ is not None
        array = read_embeddings(embeddings)
        if array.shape[1] != features:
            raise DespurError(f"These rows have {array.shape[1]} features, not {features}. Embed them as for fit.")
        predicted = np.empty(len(array), int)
        for start in range(0, len(array), ROWS_AT_ONCE):
            rows = as_floats(array[start : start + ROWS_AT_ONCE])
            check_finite(rows, start, "embeddings")
            predicted[start : start + len(rows)] = self.model_(rows).argmax(1).numpy()
        return self.classes_[predicted]

    def get_report(self) -> dict[str, Any]:
        if not self.results_:
            raise DespurError("The detector has not been fitted. Call fit first.")
        return self.results_

    def summary(self) -> str:
        return summarise(self.get_report())

    def generate_report(self, output_path: str | Path = "groupdro_report.html") -> None:
        write_report(output_path, self.get_report(), vars(self.config))

    def _fit(
        self,
        read: Callable[..., tuple[Schema, FoldBatches]],
        train: Any,
        val: Any,
        data_spec: Mapping[str, Any] | None = None,
    ) -> Self:
        # Users' loaders shuffle by the global generator, so it is seeded for the fit and then put back.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(int(self.config.seed))
            schema, batches = read(train, val, self.config)
            schema.check(data_spec or {})
            self.model_, self.results_ = _train(schema, batches, self.config)
        self.classes_ = np.array(schema.classes, object if len(set(map(type, schema.classes))) > 1 else None)
        return self


def _train(schema: Schema, batches: FoldBatches, config: GroupDROConfig) -> tuple[nn.Module, dict[str, Any]]:
    folds, classes = len(batches.group_counts), len(schema.classes)
    heads = StackedHeads(2 * folds, schema.scale, schema.shift, classes, config.hidden_dim, config.dropout)
    method = CrossFit(heads, batches, config)
    optimiser = Optimiser(method, config.optimiser_settings)
    with progress("GroupDRO epochs", config.n_epochs) as advance:

        def after_epoch(done: int) -> None:
            method.end_epoch()
            advance(1)

        fit(method, batches, optimiser, after_epoch=after_epoch, log=lambda line: None, alone=True)
    heads.load_state_dict(method.best_state)
    return heads.averaged(folds), build_results(method, schema, config)
