"""Which attributes are shortcuts worth naming.

CLIP scores an image of a boat high on "sea" with or without one. So an attribute counts only if it is seen in
object-free corners, steadily, and more than in other classes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from despur.attributes.findings import Attributes
from despur.attributes.survey import Survey, survey_corners
from despur.attributes.vocabulary import (
    SURROUNDINGS,
    attribute_vectors,
    class_means,
    excess,
    load_vocabulary,
    standard_scores,
    unexplained,
)
from despur.backbone.clip import Backbone
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset

_MOST_PER_CLASS = 5
_LEAST_IMAGES = 3
_LEAST_T = 3.0
# In standard deviations of the vocabulary's scores.
_LEAST_EXCESS = 0.4
_UNRELATED_TO_NAME = 0.9
# Shares of a class's images in which its attributes, together, are seen.
_MARK_PRESENCE, _FOREIGN_PRESENCE, _DECISIVE_PRESENCE, _NOTICEABLE = 0.25, 0.6, 0.1, 0.01
# The share of what sets a class apart that its object-free corners show too.
_DECISIVE_SHARE = 0.35


@dataclass(frozen=True)
class _Evidence:
    """Each is [classes, attributes], and relative to the classes with least of the attribute."""

    in_images: Tensor
    in_corners: Tensor
    in_name: Tensor
    presence: Tensor
    stable: Tensor


def screen_attributes(encoder: Encoder, dataset: Dataset, features: Tensor, candidates: Attributes) -> Attributes:
    """For each class, strongest first."""
    backbone, classes = encoder.backbone, len(dataset.class_names)
    words = list(dict.fromkeys(word for listed in candidates.values() for word in listed))
    if not words:
        return candidates
    columns = {word: column for column, word in enumerate(words)}
    vectors = attribute_vectors(backbone, words)
    is_surrounding = _is_surrounding(backbone, vectors)
    survey = survey_corners(encoder, dataset)
    means = class_means(features, torch.tensor([sample.label for sample in dataset.train]), classes)
    evidence = _gather_evidence(backbone, dataset, means, survey, vectors, is_surrounding)

    proposed = torch.zeros(classes, len(words), dtype=torch.bool)
    for label, name in enumerate(dataset.class_names):
        proposed[label, [columns[word] for word in candidates[name]]] = True
    seen = proposed & evidence.stable & (evidence.presence >= _NOTICEABLE)
    seen &= (evidence.in_corners >= _LEAST_EXCESS) & (evidence.in_images >= _LEAST_EXCESS)
    foreign = seen & (evidence.in_name < _UNRELATED_TO_NAME) & (unexplained(evidence.in_images, evidence.in_name) > 0)
    decisive = _share_in_corners(means, survey)[:, None] >= _DECISIVE_SHARE

    def together(chosen: Tensor, least: float) -> Tensor:
        return chosen & ((evidence.presence * chosen).sum(1, keepdim=True) >= least)

    # Every class has its natural surroundings. They count if they are out of place, or do much to tell classes apart.
    marks = together(foreign & ~is_surrounding, _MARK_PRESENCE)
    named = marks | together(foreign & is_surrounding, _FOREIGN_PRESENCE)
    named |= together(seen & is_surrounding & decisive, _DECISIVE_PRESENCE)
    # A mark that is plain in one class needs less proof in the others.
    named |= together(foreign & marks.any(0), _DECISIVE_PRESENCE)
    strength = (evidence.presence * evidence.in_images).masked_fill(~named, 0)
    best = strength.topk(min(_MOST_PER_CLASS, len(words)))
    kept = best.values > 0.1 * best.values[:, :1]
    return {
        name: [words[column] for column in best.indices[label][kept[label]].tolist()]
        for label, name in enumerate(dataset.class_names)
    }


def _is_surrounding(backbone: Backbone, vectors: Tensor) -> Tensor:
    """An attribute takes the kind of the nearest word in the vocabulary."""
    vocabulary = load_vocabulary()
    nearest = (vectors @ attribute_vectors(backbone, list(vocabulary)).T).argmax(1)
    return torch.tensor([kind in SURROUNDINGS for kind in vocabulary.values()])[nearest]


def _gather_evidence(
    backbone: Backbone, dataset: Dataset, means: Tensor, survey: Survey, vectors: Tensor, is_surrounding: Tensor
) -> _Evidence:
    vocabulary, blank = load_vocabulary(), backbone.encode_texts(["a photo."])
    reference = attribute_vectors(backbone, list(vocabulary))
    surrounding = torch.tensor([kind in SURROUNDINGS for kind in vocabulary.values()])
    centred = vectors - reference.mean(0)
    levels, errors, presence = (torch.zeros(len(means), len(vectors)) for _ in range(3))
    for label in range(len(means)):
        corners, free = (part[survey.labels == label] for part in (survey.corners, survey.object_free))
        scores = (corners @ centred.T).mean(1)  # [images, attributes]
        levels[label] = scores.mean(0)
        errors[label] = scores.var(0) / len(scores) if len(scores) >= _LEAST_IMAGES else torch.inf
        # A zero-shot choice between the attribute, the other words of its kind, and nothing in particular.
        logits = backbone.logit_scale * corners
        rivals = [
            (logits @ torch.cat([reference[kind], blank]).T).logsumexp(2, True) for kind in (surrounding, ~surrounding)
        ]
        chances = (logits @ vectors.T - torch.where(is_surrounding, *rivals)).exp().clamp(max=1)
        presence[label] = (chances * free[:, :, None]).amax(1).mean(0)
    corner_means = class_means(survey.corners.mean(1), survey.labels, len(means))
    return _Evidence(
        in_images=excess(standard_scores(backbone, means, vectors)),
        in_corners=excess(standard_scores(backbone, corner_means, vectors)),
        in_name=excess(standard_scores(backbone, backbone.encode_texts(dataset.class_prompts), vectors)),
        presence=excess(presence),
        stable=excess(levels) >= _LEAST_T * (errors + errors.median(0).values / (len(means) // 2)).sqrt(),
    )


def _share_in_corners(means: Tensor, survey: Survey) -> Tensor:
    """[classes]. A corner that shows the object counts as an average one."""
    free = survey.object_free[:, :, None]
    average = (survey.corners * free).sum((0, 1)) / free.sum().clamp(min=1)
    in_corners = class_means(((survey.corners - average) * free).mean(1), survey.labels, len(means))
    apart = means - means.mean(0)
    return (apart * in_corners).sum(1) / apart.square().sum(1).clamp(min=1e-9)
