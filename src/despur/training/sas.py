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
        classes = torch.cat([labels, self.owners[pseudo_labels]])  # [n]
        local = classes[:, None] == self.owners  # [n, categories]
        as_class = (images * class_vectors.float()[classes]).sum(1, keepdim=True)
        as_category = (images @ self.pseudo_vectors.T).masked_fill(~local, -torch.inf)
        logits = self.logit_scale * torch.cat([as_class, as_category], 1)
        targets = torch.cat([torch.zeros_like(labels), pseudo_labels + 1])
        losses = functional.cross_entropy(logits, targets, reduction="none")

        counts = losses.new_zeros(len(class_vectors)).index_add(0, classes, local.any(1).float())
        return (losses / counts[classes].clamp(min=1)).sum() / (counts > 0).sum().clamp(min=1)
