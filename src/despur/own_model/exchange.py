"""A model on images whose surroundings, rim or style were exchanged. No model has been trained on these."""

import random
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from despur.backbone.encoder import Item
from despur.own_model.runner import Answers, Runner
from despur.shortcuts.images import Images
from despur.shortcuts.links import Link
from despur.shortcuts.swaps import draw_pairs, swap_view


@dataclass(frozen=True)
class Exchange:
    images: Images
    runner: Runner
    link: Link
    count: int = 64

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Each is an image that goes with the link, and a donor that turns it against it."""
        return draw_pairs(self.images, self.link, self.count) if self.link.suspect.lies_in else []

    @property
    def rows(self) -> Tensor:
        return torch.tensor([row for row, _ in self.pairs], dtype=torch.long)

    @cached_property
    def items(self) -> list[Item]:
        return self._items(self.pairs)

    @cached_property
    def exchanged(self) -> Answers:
        return self.runner.on_views(self.items)

    @cached_property
    def controls(self) -> Answers:
        return self.runner.on_views(self.control_items)

    @cached_property
    def control_items(self) -> list[Item]:
        """The same images with donors of their own class: what pasting costs by itself."""
        images, draw = self.images, random.Random(self.images.seed)
        labels, is_usual = images.labels, ~self.link.against(images.labels)
        pairs = []
        for row, _ in self.pairs:
            alike = (is_usual & (labels == labels[row])).nonzero()[:, 0].tolist()
            pairs.append((row, draw.choice([other for other in alike if other != row] or [row])))
        return self._items(pairs)

    def _items(self, pairs: list[tuple[int, int]]) -> list[Item]:
        return [(self.images.paths[row], swap_view(self.images, self.link, row, donor)) for row, donor in pairs]
