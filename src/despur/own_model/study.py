"""The images on which a model is examined, and the suspects that go with their classes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.names import BEST_BACKBONE
from despur.backbone.object_views import object_encoder_beside
from despur.copies.search import near_copies
from despur.data.dataset import Dataset, Sample
from despur.data.overlap import find_units
from despur.limits import MAX_ATTRIBUTES, check_count
from despur.options import Options
from despur.shortcuts.attributes.vocabulary import propose_attributes
from despur.shortcuts.images import Images, first_of_each_unit
from despur.shortcuts.search import Requests, Shortcuts, find_shortcuts
from despur.terminal import say


class StudySettings(Options):
    backbone: str = BEST_BACKBONE
    object_backbone: str | None = None
    words: Path | None = None
    subject: str | None = None
    suspect: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    device: str | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    seed: int = Field(0, ge=0, le=2**32)

    def __init__(self, **values: Any) -> None:
        super().__init__(**{name: value for name, value in values.items() if value is not None})

    @field_validator("backbone", "object_backbone", "device", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, os.PathLike | torch.device) else value

    @field_validator("suspect", "ignore", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        listed = [value] if isinstance(value, str) else list(value)
        check_count(len(listed), MAX_ATTRIBUTES, "suspects", "The command")
        return listed


@dataclass(frozen=True)
class Study:
    """Links are found in `dataset.train`. The images of `others` are given values too."""

    dataset: Dataset
    others: Sequence[Sample]
    settings: StudySettings

    @classmethod
    def of(cls, dataset: Dataset, others: Sequence[Sample], settings: StudySettings) -> Study:
        """Where a class has no training image, all images count as training images."""
        for notice in dataset.notices:
            say(notice)
        if {each.label for each in others} <= {each.label for each in dataset.train}:
            return cls(dataset, others, settings)
        return cls(replace(dataset, train=dataset.samples, val=(), test=()), (), settings)

    @cached_property
    def samples(self) -> list[Sample]:
        return [*self.dataset.train, *self.others]

    @cached_property
    def paths(self) -> list[str]:
        return [each.path for each in self.samples]

    @cached_property
    def units(self) -> Tensor:
        """[images]: copies and one subject's images share a number."""
        numbers = find_units(self.samples, near_copies).numbers
        return torch.tensor([numbers[path] for path in self.paths])

    @cached_property
    def images(self) -> Images:
        settings = self.settings
        backbone = load_backbone(settings.backbone, settings.device, settings.precision)
        object_encoder = object_encoder_beside(backbone, settings.object_backbone)
        return Images(self.dataset, Encoder(backbone), object_encoder, self.others, self.units.tolist(), settings.seed)

    @cached_property
    def is_training(self) -> Tensor:
        return torch.arange(len(self.samples)) < len(self.dataset.train)

    @cached_property
    def is_unseen(self) -> Tensor:
        """No training image, nor a copy of one, nor of the same subject."""
        return ~torch.isin(self.units, self.units[self.is_training])

    @cached_property
    def scored(self) -> tuple[str, Tensor]:
        """The split on which accuracy is reported, and which images it has."""
        for name, samples in (("test", self.dataset.test), ("validation", self.dataset.val)):
            if (chosen := self.is_in(samples) & self.is_unseen).any():
                return name, chosen
        return "training", self.is_training

    @cached_property
    def shortcuts(self) -> Shortcuts:
        return self.search(self.images, self.settings.ignore)

    def search(self, images: Images, ignored: Sequence[str] = ()) -> Shortcuts:
        core, noncore = propose_attributes(images.backbone, images.dataset, images.whole_in_training)
        return find_shortcuts(images, Requests(core, noncore, self.settings.suspect, ignored))

    def is_in(self, samples: Sequence[Sample]) -> Tensor:
        paths = {each.path for each in samples}
        return torch.tensor([path in paths for path in self.paths])

    def independent(self, chosen: Tensor) -> Tensor:
        """The rows of one image for each unit and class, among those `chosen` [images]. Copies err together."""
        rows = chosen.nonzero()[:, 0]
        return rows[first_of_each_unit(self.units[rows], self.images.all_labels[rows])] if len(rows) else rows
