"""Choosing and encoding the images that the model is shown."""

import io

import torch
from PIL import Image
from torch import Tensor

from despur.data.images import open_image

MAX_SIDE = 512
_KMEANS_ROUNDS = 10


def varied_images(features: Tensor, count: int) -> list[int]:
    """The most central image of each of `count` clusters, largest cluster first.

    Taking the images farthest apart would show only the oddities, and a shortcut is what is common.
    """
    count = min(count, len(features))
    if not count:
        return []
    seeds = [int((features @ features.mean(0)).argmax())]
    generator = torch.Generator().manual_seed(0)
    while len(seeds) < count:  # k-means++
        distances = torch.cdist(features, features[seeds]).amin(1).square() + 1e-12
        distances[seeds] = 0
        seeds.append(int((distances / torch.empty_like(distances).exponential_(generator=generator)).argmax()))
    centres = features[seeds]
    for _ in range(_KMEANS_ROUNDS):
        clusters = torch.cdist(features, centres).argmin(1)
        sizes = clusters.bincount(minlength=count)
        sums = torch.zeros_like(centres).index_add(0, clusters, features)
        centres = torch.where(sizes[:, None] > 0, sums / sizes[:, None], centres)
    chosen: list[int] = []
    for distances in torch.cdist(centres[sizes.argsort(descending=True, stable=True)], features):
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
    return chosen


def as_jpeg(source: str | Image.Image) -> bytes:
    """A small JPEG of the pixels alone: no file name, location or other metadata."""
    image = open_image(source, MAX_SIDE) if isinstance(source, str) else source.copy()
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.info.clear()
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
