"""Families of words that exclude each other. An image's value is a zero-shot choice among them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from despur.attributes.vocabulary import attribute_vectors, class_means
from despur.files import read_yaml
from despur.shortcuts.images import Images
from despur.shortcuts.suspect import UNKNOWN, Place, Suspect, Unchecked
from despur.shortcuts.words import GLIMPSED, cells_seen, prominence

# A class's name holds a value if it lies this far along the way from the family's other values to that one.
_IN_NAME = 0.3


@dataclass(frozen=True)
class Family:
    name: str
    values: Mapping[str, Sequence[str]]  # each one's texts
    subjects: Sequence[str] = ()  # it applies only to images of these
    usual: str | None = None
    lies_in: Place | None = None
    foreign: bool = False


@cache
def load_families() -> list[Family]:
    entries = read_yaml(Path(__file__).with_name("families.yaml"))
    return [Family(name, **entry) for name, entry in entries.items()]


def word_families(images: Images) -> Iterator[Suspect | Unchecked]:
    backbone = images.backbone
    for family in load_families():
        applies = torch.ones(images.classes, dtype=torch.bool)
        if family.subjects:
            shown = prominence(
                backbone, images.whole[: len(images.labels)], attribute_vectors(backbone, family.subjects)
            )
            applies = class_means(shown.amax(1, keepdim=True), images.labels, images.classes)[:, 0] >= GLIMPSED
        if applies.sum() < 2:
            yield Unchecked(family.name, f"Fewer than two classes show a {' or a '.join(family.subjects[:3])}.")
            continue
        suspect = choose_within(family, images, "words")
        yield replace(suspect, values=suspect.values.masked_fill(~applies[images.all_labels], UNKNOWN))


def choose_within(family: Family, images: Images, source: str) -> Suspect:
    backbone = images.backbone
    prompts = (
        [text if text.endswith(".") else f"a photo of {text}." for text in own] for own in family.values.values()
    )
    vectors = functional.normalize(torch.stack([backbone.encode_texts(own).mean(0) for own in prompts]), dim=1)
    scores = backbone.logit_scale * images.whole @ vectors.T
    values, names = scores.argmax(1), list(family.values)
    return Suspect(
        family.name,
        source,
        values,
        names,
        [None if name == family.usual else [name] for name in names],
        scores.log_softmax(1),
        vectors - vectors.mean(0),
        (name_leanings(images.class_vectors, vectors) >= _IN_NAME) | (images.is_scenery and not family.subjects),
        partial(cells_seen, images, values, names, False),
        family.lies_in,
        family.foreign,
    )


def name_leanings(names: Tensor, vectors: Tensor) -> Tensor:
    """[classes, values]: 1 where a class's name differs from the other names just as the value does from the others."""
    names, vectors = ((each - each.mean(0)) * len(each) / (len(each) - 1) for each in (names, vectors))
    return names @ vectors.T / vectors.square().sum(1).clamp(min=1e-9)
