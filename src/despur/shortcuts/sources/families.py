"""Families of words that exclude each other. An image's value is a zero-shot choice among them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from despur.files import read_yaml
from despur.shortcuts.attributes.vocabulary import class_means
from despur.shortcuts.images import Images
from despur.shortcuts.suspect import UNKNOWN, Place, Suspect, Unchecked
from despur.shortcuts.words import cells_seen

# A class's name holds a value if it lies this far along the way from the family's other values to that one.
_IN_NAME = 0.3
# What an image is of is itself a zero-shot choice, which needs no threshold that would differ between backbones.
_SUBJECTS = {
    "people": "a person, a man, a woman, a child",
    "animals": "an animal, a bird, an insect, a fish",
    "plants": "a plant, a flower",
    "food": "food, fruit",
    "vehicles": "a vehicle, a machine",
    "things": "a household object, a tool, an instrument",
    "places": "a building, a landscape, a room",
    "textures": "a texture, a pattern",
    "scans": "a medical scan, a document",
}
_MOST_IMAGES = 0.5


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
    subjects = _vectors(images, {subject: texts.split(", ") for subject, texts in _SUBJECTS.items()})
    shown = functional.one_hot((images.whole_in_training @ subjects.T).argmax(1), len(subjects)).float()
    shares = class_means(shown, images.labels, images.classes)
    for family in load_families():
        applies = shares[:, [subject in (family.subjects or _SUBJECTS) for subject in _SUBJECTS]].sum(1) >= _MOST_IMAGES
        if applies.sum() < 2:
            yield Unchecked(family.name, f"Fewer than two classes mostly show {' or '.join(family.subjects)}.")
            continue
        suspect = choose_within(family, images, "words")
        yield replace(suspect, values=suspect.values.masked_fill(~applies[images.all_labels], UNKNOWN))


def choose_within(family: Family, images: Images, source: str) -> Suspect:
    vectors = _vectors(images, family.values)
    scores = images.whole @ (images.backbone.logit_scale * vectors.T)
    values, names = scores.argmax(1), list(family.values)
    return Suspect(
        family.name,
        source,
        values,
        names,
        [None if name == family.usual else [name] for name in names],
        scores.log_softmax(1).amax(1),
        vectors - vectors.mean(0),
        (_name_leanings(images.class_vectors, vectors) >= _IN_NAME) | (images.is_scenery and not family.subjects),
        partial(cells_seen, images, values, names, False),
        family.lies_in,
        family.foreign,
    )


def _vectors(images: Images, values: Mapping[str, Sequence[str]]) -> Tensor:
    prompts = ([text if text.endswith(".") else f"a photo of {text}." for text in own] for own in values.values())
    return functional.normalize(torch.stack([images.backbone.encode_texts(own).mean(0) for own in prompts]), dim=1)


def _name_leanings(names: Tensor, vectors: Tensor) -> Tensor:
    """[classes, values]: 1 where a class's name differs from the other names just as the value does from the others."""
    names, vectors = ((each - each.mean(0)) * len(each) / (len(each) - 1) for each in (names, vectors))
    return names @ vectors.T / vectors.square().sum(1).clamp(min=1e-9)
