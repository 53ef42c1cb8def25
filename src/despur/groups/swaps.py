"""Training images moved into another class's context: the counter-examples that a biased dataset lacks."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from despur.attributes.vocabulary import STYLINGS, is_of_kind
from despur.backbone.encoder import Encoder, Item
from despur.backbone.views import View
from despur.data.dataset import Dataset
from despur.data.images import open_image, picture_digest
from despur.groups.contexts import Contexts

_SWAPS_IN_ALL, _LEAST_PER_CLASS, _MOST_PER_IMAGE = 192, 4, 4
_KEPT_CENTRE = (0.2, 0.18, 0.8, 0.75)  # objects sit a little above the middle, and captions below it
_BANDS, _MOST_GAIN = 10, 6.0


@dataclass(frozen=True)
class _Swap:
    donor: str = field(repr=False)
    donor_digest: bytes  # stands for the donor in the cache key

    def _squares(self, image: Image.Image, size: int) -> list[Image.Image]:
        pictures = image, open_image(self.donor, 2 * size)
        return [ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC) for picture in pictures]


class Surrounded(_Swap):
    """The image's centre in the donor's surroundings."""

    def render(self, image: Image.Image, size: int) -> Image.Image:
        own, donor = self._squares(image, size)
        left, top, right, bottom = (round(size * fraction) for fraction in _KEPT_CENTRE)
        donor.paste(own.crop((left, top, right, bottom)), (left, top))
        return donor


class Restyled(_Swap):
    """The image with the donor's colours and its balance of fine and coarse detail."""

    def render(self, image: Image.Image, size: int) -> Image.Image:
        own, donor = (np.asarray(square.convert("YCbCr"), np.float32) for square in self._squares(image, size))
        frequencies = np.hypot(*np.meshgrid(np.fft.rfftfreq(size), np.fft.fftfreq(size)))
        bands = np.digitize(frequencies, np.geomspace(1 / size, 0.7, _BANDS))
        restyled = np.empty((size * size, 3), np.uint8)
        for channel in range(3):
            spectra = np.fft.rfft2(own[..., channel]), np.fft.rfft2(donor[..., channel])
            has, wants = (np.bincount(bands.ravel(), np.abs(spectrum).ravel() ** 2) + 1 for spectrum in spectra)
            filtered = np.fft.irfft2(spectra[0] * np.sqrt(wants / has).clip(max=_MOST_GAIN)[bands], (size, size))
            restyled[filtered.ravel().argsort(), channel] = np.sort(donor[..., channel].ravel())
        return Image.frombytes("YCbCr", (size, size), restyled.tobytes()).convert("RGB")


@dataclass(frozen=True)
class Swaps:
    items: list[Item]
    rows: Tensor  # [swaps], the training image that each was made from
    contexts: Tensor  # [swaps], the donor's
    restyled: Tensor  # [swaps], bool
    features: Tensor  # [swaps, dim]


def swap_contexts(encoder: Encoder, dataset: Dataset, contexts: Contexts, seed: int = 0) -> Swaps:
    """Needs two contexts or more. Styles are swapped too, where an attribute is one."""
    words = [word for attributes in contexts.attributes for word in attributes]
    kinds: list[Callable[[str, bytes], View]] = (
        [Surrounded, Restyled] if is_of_kind(encoder.backbone, words, STYLINGS).any() else [Surrounded]
    )
    usual = contexts.usual.tolist()
    members: list[list[int]] = [[] for _ in usual]
    donors: list[list[str]] = [[] for _ in contexts.names]
    for row, sample in enumerate(dataset.train):
        members[sample.label].append(row)
        donors[usual[sample.label]].append(sample.path)

    draw, items, made = random.Random(seed), list[Item](), []
    for label, rows in enumerate(members):
        others = [context for context in range(len(donors)) if context != usual[label] and donors[context]]
        count = min(max(_SWAPS_IN_ALL // len(members), _LEAST_PER_CLASS), _MOST_PER_IMAGE * len(rows))
        sources = draw.sample(rows, min(count, len(rows)))
        for turn in range(count):
            row, context = sources[turn % len(sources)], others[(turn + label) % len(others)]
            donor = draw.choice(donors[context])
            items += [(dataset.train[row].path, kind(donor, picture_digest(donor))) for kind in kinds]
            made += [(row, context, kind is Restyled) for kind in kinds]
    source_rows, donor_contexts, restyled = torch.tensor(made).unbind(1)
    return Swaps(items, source_rows, donor_contexts, restyled.bool(), encoder.rows(items)[:])
