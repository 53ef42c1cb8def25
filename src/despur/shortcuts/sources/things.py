"""Things that may or may not be in an image, such as a ruler or a watermark: SAP's attributes and the user's words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from despur.shortcuts.attributes.spurious import Attributes
from despur.shortcuts.attributes.vocabulary import (
    PART_OF_CLASS,
    STYLINGS,
    attribute_vectors,
    class_means,
    is_of_kind,
    load_vocabulary,
)
from despur.shortcuts.images import Images
from despur.shortcuts.links import LEAST_EFFECT
from despur.shortcuts.suspect import Suspect, Unchecked, from_measure
from despur.shortcuts.words import GLIMPSED, cells_seen, prominence

ATTRIBUTES = "attributes"


def attribute_suspects(images: Images, core: Attributes, noncore: Attributes) -> Iterator[Suspect | Unchecked]:
    """Every mark, and each class's non-core attributes. Scenes are left to the surroundings, where those are seen."""
    kinds = load_vocabulary()
    marks = [word for word, kind in kinds.items() if kind == "artefact"]
    listed = [word for own in noncore.values() for word in own if kinds.get(word) != "scene" or images.parts is None]
    for each in things(images, list(dict.fromkeys([*marks, *listed])), ATTRIBUTES):
        if isinstance(each, Suspect):
            is_core = torch.tensor([each.name in core.get(name, ()) for name in images.dataset.class_names])
            yield replace(each, inherent=each.inherent | is_core[:, None])


def things(images: Images, words: Sequence[str], source: str, is_asked: bool = False) -> Iterator[Suspect | Unchecked]:
    """A word that the user asked for is no part of any class, and needs less proof that it is there."""
    backbone = images.backbone
    vectors = attribute_vectors(backbone, words)
    levels = prominence(backbone, images.whole, vectors, images.class_vectors)
    shares = class_means((levels[: len(images.labels)] > GLIMPSED).float(), images.labels, images.classes).amax(0)
    in_names = prominence(backbone, images.class_vectors, vectors)
    is_mark, is_style = (is_of_kind(backbone, words, kinds).tolist() for kinds in (["artefact"], STYLINGS))
    for index, word in enumerate(words):
        if shares[index] < LEAST_EFFECT:
            # With one value, it was looked for and cannot be linked.
            absent = Suspect(word, source, torch.zeros(1, dtype=torch.long).expand(len(levels)), [f"no {word}"], [None])
            yield Unchecked(word, "It was seen in few images of any class, or in none.") if is_asked else absent
            continue
        inherent = ((in_names[:, index] >= PART_OF_CLASS) | (images.is_scenery and not is_mark[index])) & (not is_asked)
        suspect = from_measure(word, source, levels[:, index].clamp(min=GLIMPSED), images, (None, word))
        yield replace(
            suspect,
            directions=vectors[index, None],
            inherent=inherent[:, None],
            are_seen=partial(cells_seen, images, suspect.values, [word] * len(suspect.value_names), not is_asked),
            lies_in="style" if is_style[index] else "rim",
            foreign=is_asked or is_mark[index] or bool(in_names[:, index].max() < GLIMPSED),
        )
