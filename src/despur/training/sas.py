"""Spurious attribute shielding: the pseudo-category loss L_pse (Tian et al., 2025)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class SASLoss(nn.Module):
    """Cross-entropy within {class} + {its pseudo categories}, averaged per class and then over the shielded classes.

    `pseudo_vectors` [categories, dim] are the categories' text features, and `owners` [categories] their classes.
    """

    pseudo_vectors: Tensor
    owners: Tensor

    def __init__(self, pseudo_vectors: Tensor, owners: Tensor, logit_scale: float = 100.0) -> None:
        super().__init__()
        self.register_buffer("pseudo_vectors", pseudo_vectors.detach().float(), persistent=False)
        self.register_buffer("owners", owners, persistent=False)
        self.logit_scale = logit_scale

    def forward(
        self, features: Tensor, labels: Tensor, class_vectors: Tensor, pseudo_features: Tensor, pseudo_labels: Tensor
    ) -> Tensor:
        """`pseudo_labels` index the categories. Real images of classes without a category add nothing."""
        images = torch.cat([features, pseudo_features]).float()  # [n, dim]
        as_class = (images * class_vectors.float()[self.classes_of(labels, pseudo_labels)]).sum(1)
        return self.of_cosines(as_class, self.cosines(images), labels, pseudo_labels, len(class_vectors))

    def classes_of(self, labels: Tensor, pseudo_labels: Tensor) -> Tensor:
        """[n]: of the real images, and then of the pseudo images."""
        return torch.cat([labels, self.owners[pseudo_labels]])

    def cosines(self, images: Tensor) -> Tensor:
        return images @ self.pseudo_vectors.T

    def of_cosines(
        self, as_class: Tensor, as_category: Tensor, labels: Tensor, pseudo_labels: Tensor, class_count: int
    ) -> Tensor:
        """From each image's cosines with its own class [n] and with the categories [n, categories]."""
        classes = self.classes_of(labels, pseudo_labels)
        local = classes[:, None] == self.owners  # [n, categories]
        logits = self.logit_scale * torch.cat([as_class[:, None], as_category.masked_fill(~local, -torch.inf)], 1)
        targets = torch.cat([torch.zeros_like(labels), pseudo_labels + 1])
        losses = functional.cross_entropy(logits, targets, reduction="none")

        counts = losses.new_zeros(class_count).index_add(0, classes, local.any(1).float())
        return (losses / counts[classes].clamp(min=1)).sum() / (counts > 0).sum().clamp(min=1)
