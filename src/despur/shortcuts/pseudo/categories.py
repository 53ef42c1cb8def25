"""From folders of pseudo images to the pseudo categories of L_pse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from despur.backbone.clip import Backbone
from despur.shortcuts.attributes.spurious import Attributes
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.shortcuts.pseudo.folder import pseudo_images
from despur.training.sas import SASLoss

PseudoFiles = Mapping[tuple[str, str], Sequence[str]]  # by class name and attribute


@dataclass(frozen=True)
class PseudoCategories:
    loss: SASLoss
    paths: list[str]
    labels: Tensor  # [paths], each image's category
    words: list[str]  # [categories]


def find_pseudo_images(root: Path, attributes: Attributes) -> dict[tuple[str, str], list[str]]:
    return {(name, each): pseudo_images(root, name, each) for name, listed in attributes.items() for each in listed}


def pseudo_categories(backbone: Backbone, class_names: Sequence[str], images: PseudoFiles) -> PseudoCategories | None:
    """One for each attribute that has images; None if none has. Their texts are encoded here, once."""
    images = {pair: paths for pair, paths in images.items() if paths}
    if not images:
        return None
    numbers = {name: label for label, name in enumerate(class_names)}
    vectors = attribute_vectors(backbone, [attribute for _, attribute in images])
    return PseudoCategories(
        SASLoss(vectors, torch.tensor([numbers[name] for name, _ in images]), backbone.logit_scale),
        [path for paths in images.values() for path in paths],
        torch.tensor([category for category, paths in enumerate(images.values()) for _ in paths]),
        [attribute for _, attribute in images],
    )
