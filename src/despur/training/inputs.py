"""What a learner sees of its training images: a few cached views of each, or a new one on every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from despur.backbone.encoder import Encoder, Item
from despur.backbone.views import Augmented, View


class Inputs(Protocol):
    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        """On the CPU, from any thread. `draw` is a random number of this step's own."""

    def finish(self, loaded: Tensor) -> Tensor:
        """On the device: from what was loaded to what the learner takes."""


class CachedViews:
    """The frozen part of the image tower sees each view once. Epochs take the views in turn."""

    def __init__(self, encoder: Encoder, paths: Sequence[str], views: Sequence[View], tuned_blocks: int = 0) -> None:
        self._view_count = len(views)
        self._rows = encoder.rows([(path, view) for path in paths for view in views], tuned_blocks)

    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        return self._rows[indices * self._view_count + (indices + epoch) % self._view_count]

    def finish(self, loaded: Tensor) -> Tensor:
        return loaded


class CachedItems:
    """One fixed view for each row, where the rows' views differ."""

    def __init__(self, encoder: Encoder, items: Sequence[Item], tuned_blocks: int = 0) -> None:
        self._rows = encoder.rows(items, tuned_blocks)

    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        return self._rows[indices]

    def finish(self, loaded: Tensor) -> Tensor:
        return loaded


@dataclass(frozen=True)
class FreshViews:
    """`pixels` renders (path, view) pairs. A frozen `encode` follows, unless the learner takes pixels."""

    pixels: Callable[[Sequence[Item]], Tensor]
    paths: Sequence[str]
    view: View
    encode: Callable[[Tensor], Tensor] | None = None

    def load(self, indices: Tensor, epoch: int, draw: int) -> Tensor:
        view = replace(self.view, seed=draw) if isinstance(self.view, Augmented) else self.view
        return self.pixels([(self.paths[index], view) for index in indices.tolist()])

    @torch.no_grad()
    def finish(self, loaded: Tensor) -> Tensor:
        return self.encode(loaded) if self.encode else loaded
