"""The groups that BlurFlip and GroupDRO train on. A group is a class and a context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from despur.compat.coop.model import Model
from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred

_DESCRIBED = 20


@dataclass(frozen=True)
class Groups:
    names: list[tuple[int, str]]
    ids: Tensor  # [training images], into names

    @classmethod
    def of(cls, samples: Sequence[Sample], contexts: Sequence[str]) -> "Groups":
        cells = [(sample.label, context) for sample, context in zip(samples, contexts, strict=True)]
        numbers = {name: number for number, name in enumerate(sorted(set(cells)))}
        return cls(list(numbers), torch.tensor([numbers[cell] for cell in cells]))

    def describe(self, class_names: Sequence[str]) -> str:
        """In the order that a setting with one value a group follows."""
        sizes = zip(self.names[:_DESCRIBED], self.ids.bincount().tolist(), strict=False)
        listed = ", ".join(f"{class_names[label]} / {context} ({size:,})" for (label, context), size in sizes)
        return f"{len(self.names):,} groups: {listed}" + (", ..." if len(self.names) > _DESCRIBED else "")

    def mean_losses(self, model: Model, samples: Sequence[Sample]) -> Tensor:
        """Over labelled validation images; NaN for a group that has none."""
        numbers = {name: number for number, name in enumerate(self.names)}
        ids = torch.tensor([numbers.get((sample.label, str(sample.group)), len(numbers)) for sample in samples])
        labels = torch.tensor([sample.label for sample in samples], device=model.device)
        batches = model.logits([sample.path for sample in samples])
        losses = torch.cat([functional.cross_entropy(logits, labels[at], reduction="none") for at, logits in batches])
        size = len(numbers) + 1
        return (ids.bincount(losses.cpu(), minlength=size) / ids.bincount(minlength=size))[:-1]


def column_contexts(dataset: Dataset, split: str, needed_by: str, remedy: str) -> list[str]:
    contexts = [sample.group for sample in dataset.splits[split]]
    if not contexts or None in contexts:
        raise DespurError(f"{needed_by} needs the {split} images' groups, and {dataset.root} has none. {remedy}")
    return list(map(str, contexts))


def detect_flips(model: Model, dataset: Dataset, log: Callable[[str], None]) -> BlurFlips:
    paths = [sample.path for sample in dataset.train]
    labels = torch.tensor([sample.label for sample in dataset.train])
    flips = BlurFlips.from_predictions(labels, model.predict(paths), model.predict(paths, Blurred()))
    for line in flips.summary([sample.group for sample in dataset.train], dataset.class_names):
        log(line)
    return flips
