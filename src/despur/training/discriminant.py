"""Linear discriminant analysis of the training features, added to the logits of the classes that it has seen."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

# Features drift while the tower learns, so old ones fade: by a factor e in this many epochs.
_MEMORY_EPOCHS = 3
# Added to the within-class variances, as a share of the features' mean variance.
_SHRINKAGE = 0.5
# With this many images a class, the discriminant has half its weight.
_HALF_WEIGHT_SHOTS = 16


class Discriminant(nn.Module):
    """Statistics that were saved for another list of classes load as none, and it then adds nothing.

    Only their mean feature is kept, as `foreign_centre`. It is zero for the classes that were counted.
    """

    classes: Tensor  # a digest of their names
    counts: Tensor
    sums: Tensor
    products: Tensor
    trust: Tensor
    foreign_centre: Tensor

    def __init__(self, class_names: Sequence[str], dim: int, image_count: int) -> None:
        super().__init__()
        self.memory = _MEMORY_EPOCHS * max(image_count, 1)
        shots = image_count / len(class_names)
        digest = hashlib.sha256(ascii(list(class_names)).encode()).digest()
        self.register_buffer("classes", torch.tensor(int.from_bytes(digest[:7])))
        self.register_buffer("counts", torch.zeros(len(class_names)))
        self.register_buffer("sums", torch.zeros(len(class_names), dim))
        self.register_buffer("products", torch.zeros(dim, dim))
        self.register_buffer("trust", torch.tensor(shots / (shots + _HALF_WEIGHT_SHOTS)))
        self.register_buffer("foreign_centre", torch.zeros(dim), persistent=False)
        self._solved: tuple[Tensor, Tensor] | None = None

    @torch.no_grad()
    def observe(self, features: Tensor, labels: Tensor) -> None:
        kept = math.exp(-len(labels) / self.memory)
        self.counts.mul_(kept).index_add_(0, labels, features.new_ones(len(labels)))
        self.sums.mul_(kept).index_add_(0, labels, features)
        self.products.addmm_(features.T, features, beta=kept)
        self.foreign_centre.zero_()
        self._solved = None

    def forward(self, features: Tensor) -> Tensor:
        """[images, classes]"""
        self._solved = self._solved or self._solve()
        weights, biases = self._solved
        return features @ weights.to(features).T + biases.to(features)  # it may have moved since it was solved

    def _solve(self) -> tuple[Tensor, Tensor]:
        counts, sums, products = (tensor.cpu().double() for tensor in (self.counts, self.sums, self.products))
        centre = sums.sum(0) / counts.sum()
        variance = (products.trace() / counts.sum() - centre @ centre) / len(centre)
        if not (counts.all() and variance > 1e-6 / len(centre)):
            return torch.zeros_like(self.sums), torch.zeros_like(self.counts)
        means = sums / counts[:, None]
        within = (products - means.T @ sums) / counts.sum()
        shrunk = within + _SHRINKAGE * variance * torch.eye(len(centre))
        weights = self.trust.item() * torch.linalg.solve(shrunk, (means - centre).T).T
        return weights.to(self.sums), -(weights * (means + centre) / 2).sum(1).to(self.sums)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self._solved = None
        self.foreign_centre.zero_()
        if state_dict.get(prefix + "classes", self.classes).item() != self.classes.item():
            sums, counts = state_dict[prefix + "sums"], state_dict[prefix + "counts"]
            self.foreign_centre.copy_(sums.sum(0) / counts.sum().clamp(min=1e-6))
            blank = {"counts": torch.zeros_like(self.counts), "sums": torch.zeros_like(self.sums)}
            blank |= {"products": torch.zeros_like(self.products), "classes": self.classes, "trust": self.trust}
            state_dict.update({prefix + name: tensor for name, tensor in blank.items()})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
