"""From candidate image files to the attribute folders that still lack images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image
from torch import Tensor

from despur.backbone.clip import Backbone
from despur.data.dataset import Dataset
from despur.data.images import open_image
from despur.names import loose
from despur.shortcuts.pseudo.folder import attribute_folder, pseudo_images
from despur.shortcuts.pseudo.purify import purify, write_pseudo_images
from despur.terminal import say

Owners = dict[str, str]  # each class that has an attribute, and how it spells it

_SHORT_SIDE = 512


def owners_by_attribute(spurious: Mapping[str, Sequence[str]]) -> list[Owners]:
    owners: dict[str, Owners] = {}
    for name, attributes in spurious.items():
        for attribute in attributes:
            owners.setdefault(loose(attribute), {})[name] = attribute
    return list(owners.values())


def attribute_of(owners: Owners) -> str:
    return next(iter(owners.values()))


def lacking_images(owners: Owners, out_folder: str | Path) -> Owners:
    return {name: attribute for name, attribute in owners.items() if not pseudo_images(out_folder, name, attribute)}


def keep_purest(
    backbone: Backbone, dataset: Dataset, paths: Sequence[str], features: Tensor, owners: Owners, out_folder: str | Path
) -> None:
    """Copy the candidates that show the attribute and no class into the folder of each owner that has none."""
    attribute = attribute_of(owners)
    images = [_small(paths[index]) for index in purify(backbone, features, attribute, dataset.class_prompts)]
    if not images:
        say(f"No pseudo images of '{attribute}': none of {len(paths):,} candidates shows it without a class.")
    for name, spelling in lacking_images(owners, out_folder).items():
        write_pseudo_images(attribute_folder(out_folder, name, spelling), images)


def _small(path: str) -> Image.Image:
    image = open_image(path, _SHORT_SIDE)
    scale = _SHORT_SIDE / min(image.size)
    image.thumbnail((round(scale * image.width), round(scale * image.height)))
    return image
