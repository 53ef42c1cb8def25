"""Pseudo images retrieved from a local folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from despur.backbone.encoder import Encoder
from despur.copies.search import near_copies
from despur.data.dataset import Dataset
from despur.data.folders import find_images
from despur.errors import DespurError
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.shortcuts.pseudo.candidates import attribute_of, keep_purest, lacking_images, owners_by_attribute
from despur.terminal import progress, say

# Only these are compared with every class, so that a large pool costs one product for each attribute.
_SHORTLIST = 2_000


def retrieve_images(
    encoder: Encoder, dataset: Dataset, spurious: Mapping[str, Sequence[str]], out_folder: str | Path, pool: str | Path
) -> None:
    """Fill each empty attribute folder from the images at any depth under `pool`."""
    found = find_images(pool)
    if not found:
        raise DespurError(f"{pool} holds no images. Give a folder of images to retrieve from.")
    wanted = [owners for owners in owners_by_attribute(spurious) if lacking_images(owners, out_folder)]
    if not wanted:
        return
    paths = _usable(found, dataset)
    features = encoder.features(paths)
    with progress("Retrieving images", len(wanted)) as advance:
        for owners in wanted:
            scores = features @ attribute_vectors(encoder.backbone, [attribute_of(owners)])[0]
            nearest = scores.topk(min(_SHORTLIST, len(paths))).indices
            shortlist = [paths[index] for index in nearest.tolist()]
            keep_purest(encoder.backbone, dataset, shortlist, features[nearest], owners, out_folder)
            advance(1)


def _usable(paths: list[str], dataset: Dataset) -> list[str]:
    """One copy of each image, and none that the model will be scored on."""
    pictures = near_copies([*paths, *(sample.path for sample in (*dataset.val, *dataset.test))]).tolist()
    unique = dict(zip(pictures[: len(paths)], paths, strict=True))
    held_out = unique.keys() & pictures[len(paths) :]
    if held_out:
        say(f"Left out of the pool, because they are validation or test images: {len(held_out):,}")
    return [path for picture, path in unique.items() if picture not in held_out]
