"""A close look at the corners of a few images of each class: there the context shows without the object."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from despur.attributes.vocabulary import class_means
from despur.backbone.encoder import Encoder
from despur.backbone.views import Crop
from despur.data.dataset import DEFAULT_TEMPLATE, Dataset
from despur.names import is_meaningless

CORNERS = tuple(Crop(left, top, left + 0.4, top + 0.4) for left in (0.0, 0.6) for top in (0.0, 0.6))
_IMAGES_IN_ALL, _LEAST_PER_CLASS = 96, 8
# An object-free corner is less like its class's name than the whole image is, by this many logits.
_CLASS_DROP = 1.5
# Corners this like the whole image are mere samples of it, as in a texture or a satellite tile, unless CLIP clearly
# misses the class in them.
_MOST_LIKENESS, _CLEAR_CLASS_DROP = 0.78, 5.5


@dataclass(frozen=True)
class Survey:
    rows: Tensor  # [images], into the training images
    labels: Tensor  # [images]
    corners: Tensor  # [images, corners, dim]
    object_free: Tensor  # [images, corners], bool
    is_object: Tensor  # [classes], bool: false where the scenery is the class
    stands_out: Tensor  # [classes], bool: an object whose corners are unlike the whole image, whatever its name


def survey_rows(labels: Tensor) -> Tensor:
    """The same number of each class, spread evenly, since neighbouring files are often alike."""
    members = labels.argsort(stable=True).split(labels.bincount().tolist())
    wanted = max(_IMAGES_IN_ALL // len(members), _LEAST_PER_CLASS)
    return torch.cat(
        [rows[torch.arange(wanted) * len(rows) // wanted] if len(rows) > wanted else rows for rows in members]
    )


def survey_corners(encoder: Encoder, dataset: Dataset) -> Survey:
    labels = torch.tensor([sample.label for sample in dataset.train])
    rows = survey_rows(labels)
    paths = [dataset.train[row].path for row in rows.tolist()]
    corners = encoder.rows([(path, corner) for path in paths for corner in CORNERS])[:].unflatten(0, (len(rows), -1))
    # A dataset's own template, such as "a centered satellite photo", would score every corner low for being a crop.
    names = encoder.backbone.encode_texts(replace(dataset, template=DEFAULT_TEMPLATE).class_prompts)[labels[rows]]
    wholes = encoder.features(paths)[:, None]
    drop = encoder.backbone.logit_scale * ((wholes - corners) * names[:, None]).sum(2)
    nameless = torch.tensor([is_meaningless(words) for words in dataset.class_words])[labels[rows], None]
    object_free = (drop >= _CLASS_DROP) | nameless
    measures = torch.stack([object_free.float(), (wholes * corners).sum(2), drop], 2).mean(1)
    free_share, likeness, mean_drop = class_means(measures, labels[rows], len(dataset.class_names)).T
    is_object = (free_share >= 0.5) & ((likeness < _MOST_LIKENESS) | (mean_drop >= _CLEAR_CLASS_DROP))
    return Survey(rows, labels[rows], corners, object_free, is_object, is_object & (likeness < _MOST_LIKENESS))
