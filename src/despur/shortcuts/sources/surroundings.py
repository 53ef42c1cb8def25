"""The surroundings, apart from the object. An image's value is the class that its surroundings alone suggest."""

from collections.abc import Iterator

import torch
from torch import Tensor

from despur.shortcuts.attributes.vocabulary import attribute_vectors, excess, load_vocabulary
from despur.shortcuts.images import Images
from despur.shortcuts.suspect import Suspect, Unchecked
from despur.shortcuts.words import prominence
from despur.training.folds import UNUSED, splits
from despur.training.logistic import fit_probe
from despur.training.sampling import balanced_weights

NAME = "surroundings"
_PENALTY = 0.1
_MOST_WORDS, _MOST_IMAGES = 3, 200
_SEEN, _LEAST_LEAD = 2.2, 0.75  # a scene's prominence, and that over the lower half of the classes


def surroundings(images: Images) -> Iterator[Suspect | Unchecked]:
    if images.parts is None:
        yield Unchecked(NAME, "It needs an object backbone. Name one with --object-backbone.")
        return
    features, labels = images.parts.surroundings, images.labels

    values, clarity = torch.zeros(len(features), dtype=torch.long), torch.zeros(len(features))
    # Every image is judged by a probe that has not seen it, but for a class's only one.
    for trained, held in [
        ((images.folds != UNUSED).nonzero()[:, 0], torch.arange(len(features))),
        *splits(images.folds),
    ]:
        weights, device = balanced_weights(labels[trained]), images.backbone.device
        probe = fit_probe(features[trained], labels[trained], weights, images.classes, _PENALTY, device)
        for rows in held.split(2**14):
            clarity[rows], values[rows] = probe(features[rows]).log_softmax(1).max(1)
    words = _describe(images, values)
    names = [
        f"{own[0]} (as for {name})" if own else f"as for {name}"
        for name, own in zip(images.dataset.class_names, words, strict=True)
    ]
    yield Suspect(NAME, NAME, values, names, words, clarity, inherent=images.is_scenery, lies_in="surroundings")


def _describe(images: Images, values: Tensor) -> list[list[str]]:
    """For each class, the scenes that are seen in its images with its own surroundings, and more than in others."""
    backbone, labels = images.backbone, images.labels
    scenes = [word for word, kind in load_vocabulary().items() if kind == "scene"]
    vectors, levels = attribute_vectors(backbone, scenes), torch.zeros(images.classes, len(scenes))
    for label, name in enumerate(images.class_vectors):
        if len(rows := ((labels == label) & (values[: len(labels)] == label)).nonzero()[:_MOST_IMAGES, 0]):
            # The upper half, since a class may have several kinds of surroundings.
            scores = prominence(backbone, images.whole[rows], vectors, name[None])
            levels[label] = scores.topk((len(rows) + 1) // 2, dim=0).values.mean(0)
    best = (excess(levels) * (levels >= _SEEN)).topk(_MOST_WORDS)
    return [
        [scenes[index] for lead, index in zip(leads, indices, strict=True) if lead >= _LEAST_LEAD]
        for leads, indices in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    ]
