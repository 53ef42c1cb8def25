"""Pseudo images from the object-free corners of training images."""

from pathlib import Path

import torch
from torch import Tensor

from despur.backbone.encoder import Encoder
from despur.backbone.views import CORNERS
from despur.data.dataset import Dataset
from despur.shortcuts.attributes.spurious import Attributes
from despur.shortcuts.pseudo.folder import attribute_folder, pseudo_images
from despur.shortcuts.pseudo.purify import purify, write_pseudo_images

_IMAGES_IN_ALL, _LEAST_PER_CLASS = 96, 8


def mine_crops(encoder: Encoder, dataset: Dataset, spurious: Attributes, out_folder: Path) -> None:
    """An attribute that has images already keeps them. One that no corner shows gets none."""
    wanted = {
        label: [word for word in spurious.get(name, []) if not pseudo_images(out_folder, name, word)]
        for label, name in enumerate(dataset.class_names)
    }
    rows = _spread_rows(torch.tensor([sample.label for sample in dataset.train]))
    samples = [dataset.train[row] for row in rows.tolist() if wanted[dataset.train[row].label]]
    items = [(sample.path, corner) for sample in samples for corner in CORNERS]
    owners = torch.tensor([sample.label for sample in samples]).repeat_interleave(len(CORNERS))
    crops, prompts = encoder.rows(items), dataset.class_prompts
    for label in owners.unique().tolist():
        own = (owners == label).nonzero()[:, 0]
        for word in wanted[label]:
            kept = own[purify(encoder.backbone, crops[own], word, [prompts[label]])].tolist()
            folder = attribute_folder(out_folder, dataset.class_names[label], word)
            write_pseudo_images(folder, encoder.pictures([items[index] for index in kept]))


def _spread_rows(labels: Tensor) -> Tensor:
    """The same number of each class, spread evenly, since neighbouring files are often alike."""
    members = labels.argsort(stable=True).split(labels.bincount().tolist())
    wanted = max(_IMAGES_IN_ALL // len(members), _LEAST_PER_CLASS)
    return torch.cat(
        [rows[torch.arange(wanted) * len(rows) // wanted] if len(rows) > wanted else rows for rows in members]
    )
