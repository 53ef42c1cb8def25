"""The detector. Its interface, and this module's name, follow ShortKit-ML's."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.feeds import Feed, feed_from_data, feed_from_loaders
from despur.compat.shortkit.fitting import fit_heads
from despur.compat.shortkit.results import build_results, summarise, write_report
from despur.compat.shortkit.rows import as_floats, check_finite, read_embeddings, read_rows
from despur.errors import DespurError
from despur.terminal import progress

__all__ = ["GroupDROConfig", "GroupDRODetector"]

_ROWS_PER_PREDICTION = 4096


class GroupDRODetector:
    """Trains a GroupDRO head on embeddings, and rates the risk of a shortcut by a plain head trained beside it."""

    def __init__(self, config: GroupDROConfig | None = None) -> None:
        self.config = config or GroupDROConfig()
        self.model_: nn.Module | None = None  # from embeddings to logits, in the order of `classes_`
        self.classes_ = np.empty(0)
        self.results_: dict[str, Any] = {}

    def fit(self, embeddings: Any, labels: Any, group_labels: Any = None) -> Self:
        return self._fit(lambda: feed_from_data(read_rows(embeddings, labels, group_labels), None, self.config))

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
        return self._fit(lambda: feed_from_data(train, val, self.config))

    def fit_dataset(self, dataset: Any, val_dataset: Any = None, data_spec: Mapping[str, Any] | None = None) -> Self:
        """Samples are tuples or dicts of `embeddings`, `labels` and `group_labels`. They are read a batch at a time."""
        return self._fit(lambda: feed_from_data(dataset, val_dataset, self.config), data_spec)

    def fit_loaders(
        self, train_loader: Iterable[Any], val_loader: Iterable[Any], data_spec: Mapping[str, Any] | None = None
    ) -> Self:
        return self._fit(lambda: feed_from_loaders(train_loader, val_loader), data_spec)

    @torch.no_grad()
    def predict(self, embeddings: Any) -> np.ndarray:
        """The GroupDRO head's label for each row, as labels were given to `fit`."""
        features = self.get_report()["metadata"]["n_features"]
        assert self.model_ is not None
        array = read_embeddings(embeddings)
        if array.shape[1] != features:
            raise DespurError(f"These rows have {array.shape[1]} features, not {features}. Embed them as for fit.")
        predicted = np.empty(len(array), int)
        for start in range(0, len(array), _ROWS_PER_PREDICTION):
            rows = as_floats(array[start : start + _ROWS_PER_PREDICTION])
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
        write_report(output_path, self.get_report(), self.config)

    def _fit(self, make_feed: Callable[[], Feed], data_spec: Mapping[str, Any] | None = None) -> Self:
        # Users' loaders shuffle by the global generator, so it is seeded for the fit and then put back.
        with torch.random.fork_rng(devices=[]), progress("GroupDRO epochs", self.config.n_epochs) as advance:
            torch.default_generator.manual_seed(int(self.config.seed))
            feed = make_feed()
            feed.schema.check(data_spec or {})
            fitted = fit_heads(feed, self.config, advance)
        classes = feed.schema.classes
        self.classes_ = np.array(classes, object if len(set(map(type, classes))) > 1 else None)
        self.model_, self.results_ = fitted.model, build_results(feed, fitted, self.config)
        return self
