"""Blur and colour casts, measured in the pixels. CLIP scores them no higher than classes' natural differences."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from despur.attributes.findings import Attributes
from despur.attributes.survey import survey_corners
from despur.attributes.vocabulary import attribute_vectors, class_means, excess, standard_scores
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.data.images import open_image

_HUES = {
    "red tint": (1, 0, 0),
    "orange tint": (1, 0.5, 0),
    "yellow tint": (1, 1, 0),
    "green tint": (0, 1, 0),
    "cyan tint": (0, 1, 1),
    "blue tint": (0, 0.2, 1),
    "purple tint": (0.7, 0, 1),
}
LOOKS = ("blur", *_HUES)

_SIDE = 224
# Fine detail over coarse. Photos have about 0.45, and one blurred by a single pixel about 0.15.
_MOST_SHARPNESS = 0.2
_LEAST_DETAIL = 40  # coarse detail: a blurred photo has about 80
# The log colour of the highlights. Photos have about 0.05, and a third more red than green and blue gives 0.23.
_LEAST_TINT = 0.17
# Shares of a class's images.
_MOST_IMAGES, _MORE_THAN_OTHERS = 0.7, 0.5
_LEAST_IMAGES = 5
_MOST_CLASSES = 0.6
# A look is part of its classes if their names suggest it this much, as "blurry" or "sunset" do. In standard deviations.
_IN_NAMES = 1.5


def find_looks(encoder: Encoder, dataset: Dataset, core: Attributes) -> dict[str, dict[str, float]]:
    """The looks that set each class apart and are no part of it, with the share of its images that have them."""
    backbone, survey = encoder.backbone, survey_corners(encoder, dataset)
    shares = measure_looks([dataset.train[row].path for row in survey.rows.tolist()], survey.labels)
    # Where the scenery is the class, so is its colour. A look makes corners resemble the image, so the others judge.
    others = ~shares.bool().any(1)
    shares *= survey.stands_out[others if others.any() else ~others].float().mean() >= _MOST_CLASSES
    names, words = backbone.encode_texts(dataset.class_prompts), attribute_vectors(backbone, LOOKS)
    shares *= (excess(standard_scores(backbone, names, words)) * shares).sum(0) < _IN_NAMES * shares.sum(0)
    return {
        name: {look: share for look, share in zip(LOOKS, own, strict=True) if share and look not in core[name]}
        for name, own in zip(dataset.class_names, shares.tolist(), strict=True)
    }


def measure_looks(paths: Sequence[str], labels: Tensor) -> Tensor:
    """[classes, looks]: the share of a class's images that have a look, where that sets it apart, and else 0."""
    counts = labels.bincount()
    pictures = (ImageOps.fit(open_image(path, _SIDE), (_SIDE, _SIDE), Image.Resampling.BICUBIC) for path in paths)
    measures = torch.tensor([[*_details(picture), *_highlights(picture)] for picture in pictures])
    fine, coarse = measures[:, :2].T
    hues = functional.normalize(_chroma(torch.tensor(list(_HUES.values()))), dim=1)
    # A cast is in the whole picture and in its rim, where a coloured object is in the first alone.
    tints = (_chroma(measures[:, 2:].view(-1, 2, 3)) @ hues.T).amin(1)
    has_look = torch.cat([(fine <= _MOST_SHARPNESS * coarse)[:, None], tints >= _LEAST_TINT], 1)
    # A flat picture is no evidence for a look, nor against one.
    is_flat = (coarse < _LEAST_DETAIL)[:, None]
    shares, at_most = (
        class_means(has.float(), labels, len(counts)) for has in (has_look & ~is_flat, has_look | is_flat)
    )

    found = (shares >= _MOST_IMAGES) & (excess(at_most) >= _MORE_THAN_OTHERS) & (counts[:, None] >= _LEAST_IMAGES)
    # Among many classes a few are warm or soft by nature.
    found &= found.sum(0) >= len(counts) / 10
    found[:, 1:] &= functional.one_hot(class_means(tints, labels, len(counts)).argmax(1), len(hues)).bool()
    return shares * found


def _details(picture: Image.Image) -> tuple[float, float]:
    """Fine and coarse detail, where there is most of each: a sharp object on a soft ground is sharp."""
    grey = np.asarray(picture.convert("L"), np.float32)

    def detail(step: int) -> float:
        inner, before, after = slice(step, -step), slice(None, -2 * step), slice(2 * step, None)
        around = grey[before, inner] + grey[after, inner] + grey[inner, before] + grey[inner, after]
        return float(np.quantile(np.abs(4 * grey[inner, inner] - around), 0.99))

    return detail(1), detail(4)


def _highlights(picture: Image.Image) -> list[float]:
    """The log of the brightest red, green and blue, which are near white in most photos: in all, then in the rim."""
    pixels, is_rim = np.asarray(picture)[::2, ::2], np.ones((_SIDE // 2, _SIDE // 2), bool)
    is_rim[_SIDE // 12 : -_SIDE // 12, _SIDE // 12 : -_SIDE // 12] = False
    parts = pixels.reshape(-1, 3), pixels[is_rim]
    return np.log(np.concatenate([np.quantile(part, 0.97, axis=0) for part in parts]) + 8).tolist()


def _chroma(colours: Tensor) -> Tensor:
    return colours - colours.mean(-1, keepdim=True)
