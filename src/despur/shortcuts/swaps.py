"""Training images given another class's surroundings or style: the counter-examples that a biased set lacks."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from despur.backbone.encoder import WHOLE, Item
from despur.backbone.object_views import object_mask
from despur.backbone.views import View
from despur.data.images import open_image, picture_digest
from despur.shortcuts.images import Images
from despur.shortcuts.links import Link
from despur.shortcuts.suspect import UNKNOWN
from despur.training.head_fit import Swapped

_SWAPS, _MOST_PER_IMAGE = 64, 4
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
    """The image's centre in the donor's rim, with any mark or frame that is there."""

    def render(self, image: Image.Image, size: int) -> Image.Image:
        own, donor = self._squares(image, size)
        left, top, right, bottom = (round(size * fraction) for fraction in _KEPT_CENTRE)
        donor.paste(own.crop((left, top, right, bottom)), (left, top))
        return donor


@dataclass(frozen=True)
class Pasted(_Swap):
    """The image's object in the donor's surroundings, with the donor's own object smeared away."""

    own_patches: bytes
    donor_patches: bytes

    def render(self, image: Image.Image, size: int) -> Image.Image:
        own, donor = (WHOLE.render(picture, size) for picture in (image, open_image(self.donor, 2 * size)))
        own_mask, donor_mask = (
            Image.frombytes("L", (math.isqrt(len(patches)),) * 2, patches).resize(own.size, Image.Resampling.BICUBIC)
            for patches in (self.own_patches, self.donor_patches)
        )
        kept, smear = donor_mask.point(lambda level: max(255 - 4 * level, 0)), donor.copy()
        smear.putalpha(kept)
        smear = smear.resize((4, 4), Image.Resampling.BICUBIC).convert("RGB").resize(own.size, Image.Resampling.BICUBIC)
        return Image.composite(own, Image.composite(donor, smear, kept), own_mask)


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


def swap_values(images: Images, links: Sequence[Link], views: Sequence[str]) -> list[tuple[list[Item], Swapped]]:
    """One set for each way of swapping that a link calls for. Links that coincide share a set."""
    made: list[tuple[list[Item], Swapped]] = []
    done: list[tuple[Link, list[tuple[int, int]]]] = []
    for link in (link for link in links if link.suspect.lies_in):
        is_covered = any(
            other.suspect.lies_in == link.suspect.lies_in and _share_changed(link, images, pairs) > 0.9
            for other, pairs in done
        )
        if is_covered or not (pairs := draw_pairs(images, link)):
            continue
        done.append((link, pairs))
        items: list[Item] = [(images.paths[row], swap_view(images, link, row, donor)) for row, donor in pairs]
        features = {"whole": images.encoder.rows(items)[:]}
        if "object" in views and (encoder := images.object_encoder):
            features["object"] = encoder.backbone.split(encoder.rows(items)[:]).object[:]
        made.append((items, as_swapped(link, pairs, features)))
    return made


def as_swapped(link: Link, pairs: Sequence[tuple[int, int]], features: Mapping[str, Tensor]) -> Swapped:
    sources, donors = torch.tensor(pairs).T
    own, lent = (
        functional.one_hot(link.suspect.values[rows], len(link.suspect.value_names)) for rows in (sources, donors)
    )
    return Swapped(features, sources, (lent - own).float(), _sides(link))


def _sides(link: Link) -> Tensor | None:
    """A swap only imitates a real blur or grain. The difference between the classes with and without it holds the rest.

    That can be erased if it is certainly no part of a class, and if no class is alone on its side.
    """
    sides = link.counts.argmax(1)
    is_shared = bool((sides.unique(return_counts=True)[1] > 1).all())
    return sides if link.suspect.foreign and link.suspect.lies_in == "style" and is_shared else None


def swap_view(images: Images, link: Link, row: int, donor: int) -> View:
    lender = images.paths[donor], picture_digest(images.paths[donor])
    if link.suspect.lies_in == "surroundings" and images.parts:
        own, lent = (255 * object_mask(images.parts.attention[[row, donor]]).byte()).tolist()
        return Pasted(*lender, bytes(own), bytes(lent))
    return Restyled(*lender) if link.suspect.lies_in == "style" else Surrounded(*lender)


def draw_pairs(images: Images, link: Link, count: int = _SWAPS) -> list[tuple[int, int]]:
    """Each is an image that goes with the link, and a donor whose value would go against it."""
    labels, draw = images.labels, random.Random(images.seed)
    values = link.suspect.values[: len(labels)]
    is_usual = ~link.against(labels) & (values != UNKNOWN)
    classes = []
    for label in link.classes.nonzero()[:, 0].tolist():
        own = (is_usual & (labels == label)).nonzero()[:, 0]
        donors = (is_usual & link.unusual[label, values]).nonzero()[:, 0]
        if len(own) and len(donors):
            rows = own[draw.sample(range(len(own)), min(len(own), count))].tolist() * _MOST_PER_IMAGE
            classes.append([(row, int(donors[draw.randrange(len(donors))])) for row in rows[:count]])
    draw.shuffle(classes)
    return [pairs[turn] for turn in range(count) for pairs in classes if turn < len(pairs)][:count]


def _share_changed(link: Link, images: Images, pairs: list[tuple[int, int]]) -> float:
    sources, donors = torch.tensor(pairs).T
    return float(link.unusual[images.labels[sources], link.suspect.values[donors]].float().mean())
