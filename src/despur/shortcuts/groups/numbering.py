"""Groups by number. A group is a class and a context."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from despur.data.dataset import Sample

_DESCRIBED = 20


@dataclass(frozen=True)
class Groups:
    names: list[tuple[int, str]]
    ids: Tensor  # [training images], into names

    @classmethod
    def of(cls, labels: Sequence[int], contexts: Sequence[str]) -> Groups:
        cells = list(zip(labels, contexts, strict=True))
        numbers = {name: number for number, name in enumerate(sorted(set(cells)))}
        return cls(list(numbers), torch.tensor([numbers[cell] for cell in cells]))

    def describe(self, class_names: Sequence[str]) -> str:
        """In the order that a setting with one value a group follows."""
        sizes = zip(self.names[:_DESCRIBED], self.ids.bincount().tolist(), strict=False)
        listed = ", ".join(f"{class_names[label]} / {context} ({size:,})" for (label, context), size in sizes)
        return f"{len(self.names):,} groups: {listed}" + (", ..." if len(self.names) > _DESCRIBED else "")

    def means(self, values: Tensor, samples: Sequence[Sample]) -> Tensor:
        """Of `values` [samples] in each group, by the samples' own contexts; NaN for a group that has none."""
        numbers, size = {name: number for number, name in enumerate(self.names)}, len(self.names) + 1
        ids = torch.tensor([numbers.get((sample.label, str(sample.group)), size - 1) for sample in samples])
        return (ids.bincount(values, minlength=size) / ids.bincount(minlength=size))[:-1]
