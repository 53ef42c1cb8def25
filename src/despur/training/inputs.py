"""What a learner sees of its images: a few cached views of each, or a new one on every pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from despur.backbone.cache import CachedRows
from despur.backbone.encoder import Item
from despur.backbone.views import Augmented


class Inputs(Protocol):
    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        """On the CPU, from any thread. `draw` is a random number of this step's own."""

    def finish(self, loaded: Tensor) -> Tensor:
        """On the device: from what was loaded to what the learner takes."""


@dataclass(frozen=True)
class RenderedRows:
    """Pixels take too much room to cache, so the same views are rendered again."""

    pixels: Callable[[Sequence[Item]], Tensor]
    items: Sequence[Item]

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.pixels([self.items[index] for index in indices.tolist()])


@dataclass(frozen=True)
class CachedInputs:
    """`rows` holds each image's views one after another. Epochs take the views in turn."""

    rows: CachedRows | RenderedRows
    view_count: int = 1

    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        return self.rows[indices * self.view_count + (indices + epoch) % self.view_count]

    def finish(self, loaded: Tensor) -> Tensor:
        return loaded


@dataclass(frozen=True)
class FreshInputs:
    """`pixels` renders the items, with each augmented view drawn anew. The frozen `encode` follows."""

    pixels: Callable[[Sequence[Item]], Tensor]
    items: Sequence[Item]
    encode: Callable[[Tensor], Tensor]

    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        items = (self.items[index] for index in indices.tolist())
        return self.pixels(
            [(p, replace(view, seed=draw) if isinstance(view, Augmented) else view) for p, view in items]
        )

    @torch.no_grad()
    def finish(self, loaded: Tensor) -> Tensor:
        return self.encode(loaded)
