"""A weight and a group for each training image, for those who retrain."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import WeightedRandomSampler

from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.shortcuts.groups.file import write_groups
from despur.shortcuts.links import Link, joint_contexts
from despur.training.head_fit import balancing_weights


@dataclass(frozen=True)
class ImageWeights:
    """Each class weighs the same, and within it each group nearly so. The mean weight is 1."""

    dataset: Dataset
    groups: list[str]
    weights: list[float]

    @classmethod
    def against(cls, links: Sequence[Link], dataset: Dataset) -> ImageWeights:
        labels = torch.tensor([each.label for each in dataset.train])
        contexts, names = joint_contexts(links, labels)
        weights = (len(labels) * balancing_weights(labels, contexts)).double().round(decimals=5)
        return cls(dataset, [names[context] for context in contexts.tolist()], weights.tolist())

    def rows(self) -> list[dict[str, object]]:
        return [
            {"path": str(each.path), "label": self.dataset.class_names[each.label], "group": group, "weight": weight}
            for each, group, weight in zip(self.dataset.train, self.groups, self.weights, strict=True)
        ]

    def write(self, path: Path) -> None:
        write_groups(path, self.dataset, self.dataset.train, self.groups, {"weight": self.weights})

    def sampler(self, paths: Iterable[str | Path] | None, generator: torch.Generator | None) -> WeightedRandomSampler:
        weights = self.weights
        if paths is not None:
            known = {os.path.realpath(each.path): own for each, own in zip(self.dataset.train, weights, strict=True)}
            places = ((os.path.realpath(path), os.path.realpath(self.dataset.root / path)) for path in paths)
            weights = [known.get(here) or known.get(in_dataset, 0.0) for here, in_dataset in places]
        if not any(weights):
            raise DespurError(f"No path is a training image. Give paths such as {self.dataset.train[0].path}.")
        return WeightedRandomSampler(weights, sum(weight > 0 for weight in weights), generator=generator)
