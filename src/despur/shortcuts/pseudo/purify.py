"""Keeping the candidates that show an attribute and not the class, whether cropped, generated or retrieved."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from despur.backbone.clip import Backbone
from despur.files import write_bytes
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary

IMAGES_PER_ATTRIBUTE = 16
# An image shows an attribute if at most this share of the vocabulary describes it better.
_BETTER_WORDS = 0.05


def purify(
    backbone: Backbone, features: Tensor, attribute: str, class_prompts: Sequence[str], keep: int = IMAGES_PER_ATTRIBUTE
) -> list[int]:
    """Indices into `features`, best first. There may be fewer than `keep`, or none."""
    as_attribute = features @ attribute_vectors(backbone, [attribute])[0]
    margin = as_attribute - (features @ backbone.encode_texts(class_prompts).T).amax(1)
    class_free = (margin > 0).nonzero()[:, 0]
    ranked = class_free[(as_attribute + margin)[class_free].argsort(descending=True)][: 50 * keep]
    rivals = features[ranked] @ attribute_vectors(backbone, list(load_vocabulary())).T
    shown = (rivals > as_attribute[ranked, None]).mean(1, dtype=torch.float32) <= _BETTER_WORDS
    return ranked[shown][:keep].tolist()


def write_pseudo_images(folder: Path, images: Iterable[Image.Image]) -> None:
    """The folder appears whole or not at all, and only if there is an image."""
    partial = folder.with_name(f".{folder.name[:100]}.partial")
    for stale in partial.glob("*"):
        stale.unlink()
    for number, image in enumerate(images):
        content = io.BytesIO()
        image.save(content, "JPEG", quality=92)
        write_bytes(partial / f"{number:02}.jpg", content.getvalue())
    if partial.exists():
        partial.replace(folder)
