"""The detector's settings, and the hooks through which users shape its loaders."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from despur.backbone.hardware import choose_device
from despur.training.group_dro import GroupDROSettings
from despur.training.schedule import OptimSettings

_STAGES = "train", "val", "full"


@dataclass(frozen=True)
class LoaderRequest:
    stage: str
    dataset: Any
    batch_size: int
    shuffle: bool
    num_workers: int = 0
    pin_memory: bool = False
    drop_last: bool = False
    extra_kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GroupDROConfig(GroupDROSettings):
    n_epochs: int = 10
    batch_size: int = 128
    lr: float = 1e-3
    weight_decay: float = 5e-5
    momentum: float = 0.9
    hidden_dim: int | None = None
    dropout: float = 0.0
    val_fraction: float = 0.1
    balanced_sampling: bool = True  # has no effect unless `robust`
    num_workers: int = 0
    loader_factory: Callable[[LoaderRequest], Iterable[Any]] | None = None
    stage_loader_overrides: Mapping[str, Mapping[str, Any]] | None = None
    seed: int = 0
    device: str | None = None  # the CPU: a step on a head is too small to gain from a GPU

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("n_epochs", "batch_size", *(() if self.hidden_dim is None else ("hidden_dim",))):
            value = getattr(self, name)
            self._require(name, isinstance(value, Integral) and int(value) > 0, "a whole number above 0")
        self._require("lr", 0 < self.lr < math.inf, "above 0")
        self._require("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more")
        self._require("momentum", 0 <= self.momentum < 1, "at least 0 and below 1")
        self._require("dropout", 0 <= self.dropout < 1, "at least 0 and below 1")
        self._require("val_fraction", 0 < self.val_fraction < 1, "above 0 and below 1")
        known_stages = set(self.stage_loader_overrides or ()) <= set(_STAGES)
        self._require("stage_loader_overrides", known_stages, f"keyed by {', '.join(_STAGES)}")

    @property
    def optimiser_settings(self) -> OptimSettings:
        return OptimSettings(
            name="sgd", lr=self.lr, momentum=self.momentum, weight_decay=self.weight_decay, max_epoch=int(self.n_epochs)
        )

    @property
    def torch_device(self) -> torch.device:
        return choose_device(self.device or "cpu")

    @property
    def has_loader_hooks(self) -> bool:
        return self.loader_factory is not None or bool(self.stage_loader_overrides)

    def loader(self, stage: str, dataset: Any) -> Iterable[Any]:
        extra = dict((self.stage_loader_overrides or {}).get(stage, {}))
        ordered = isinstance(dataset, IterableDataset) or "sampler" in extra
        defaults = {
            "batch_size": self.batch_size,
            "shuffle": stage == "train" and not ordered,
            "num_workers": self.num_workers,
            "pin_memory": str(self.device).startswith("cuda"),
            "drop_last": False,
        }
        options = {name: extra.pop(name, default) for name, default in defaults.items()}
        if self.loader_factory is None:
            return DataLoader(dataset, **options, **extra)
        return self.loader_factory(LoaderRequest(stage, dataset, **options, extra_kwargs=extra))
