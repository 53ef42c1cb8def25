"""Which attributes are shortcuts worth naming.

CLIP scores an image of a boat high on "sea" with or without one. So an attribute counts only if it is seen in
the images' corners, steadily, and more than in other classes.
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
    is_of_kind,
    load_vocabulary,
    standard_scores,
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
# Shares of a class's images in which some attributes, taken together, are seen.
_NOTICEABLE, _DECISIVE, _SHARED, _RECURRING, _CONCENTRATED, _FOREIGN = 0.005, 0.2, 0.23, 0.3, 0.42, 0.7
# The share of what sets a class apart that its object-free corners show too.
_DECISIVE_SHARE = 0.28
# With fewer classes than this standing out from their corners, the scenery is the class.
_LEAST_STANDING_OUT = 0.4
# What CLIP calls a busy texture, such as a town from above.
_TEXTURES = {
    *("mosaic", "embroidery", "embossing", "pixel art", "grid lines", "stripes", "scratches"),
    *("pixelation", "low resolution", "JPEG artifacts", "image noise", "film grain"),
}


@dataclass(frozen=True)
class _Evidence:
    """Each is [classes, attributes], and relative to the classes with least of the attribute."""

    in_images: Tensor
    in_corners: Tensor
    in_name: Tensor
    presence: Tensor
    stable: Tensor


def screen_attributes(
    encoder: Encoder, dataset: Dataset, features: Tensor, candidates: Attributes, looks: dict[str, dict[str, float]]
) -> dict[str, dict[str, float]]:
    """Each class's shortcuts with their strengths, strongest first. `looks` are measured, and need no screening."""
    backbone, classes = encoder.backbone, len(dataset.class_names)
    # Near-synonyms share the evidence, so the whole vocabulary votes on whether there is something to name.
    vocabulary = load_vocabulary()
    words = list(dict.fromkeys([*vocabulary, *(word for listed in candidates.values() for word in listed)]))
    vectors = attribute_vectors(backbone, words)
    is_surrounding = is_of_kind(backbone, words, SURROUNDINGS)
    survey = survey_corners(encoder, dataset)
    means = class_means(features, torch.tensor([sample.label for sample in dataset.train]), classes)
    evidence = _gather_evidence(backbone, dataset, means, survey, vectors, is_surrounding)

    seen = evidence.stable & (evidence.presence >= _NOTICEABLE)
    seen &= (evidence.in_corners >= _LEAST_EXCESS) & (evidence.in_images >= _LEAST_EXCESS)
    unexpected = seen & (evidence.in_images > evidence.in_name)
    foreign = unexpected & (evidence.in_name < _UNRELATED_TO_NAME)
    # Among many classes a few pass any test by chance, so most must be objects, and the typical one told by corners.
    is_object = survey.is_object[:, None] & (survey.is_object.float().mean() >= 0.5)
    shares = _share_in_corners(means, survey)[:, None]
    telling = (shares >= _DECISIVE_SHARE) & (shares.mean() >= _DECISIVE_SHARE)

    def together(chosen: Tensor) -> Tensor:
        return (evidence.presence * chosen)[:, : len(vocabulary)].sum(1, keepdim=True)

    is_scenery = survey.stands_out.float().mean() < _LEAST_STANDING_OUT
    marks = foreign & ~is_surrounding & ~(is_scenery & torch.tensor([word in _TEXTURES for word in words]))
    # Chance spreads thinly over unrelated words. A real mark gathers on a few, or recurs in other classes.
    profiles = (evidence.presence * marks)[:, : len(vocabulary)]
    is_marked = (profiles.topk(3).values.sum(1) >= _CONCENTRATED) | (_shared_presence(profiles) >= _SHARED)
    named = marks & (is_marked[:, None] | ((together(marks) >= _RECURRING) & (telling & is_object).any()))
    # A mark would itself set the corners apart, so beside one, surroundings need more proof.
    decisive = _FOREIGN if named.any() or any(looks.values()) else _DECISIVE
    # Every object has its natural surroundings. They count if they are out of place, or do much to tell classes apart.
    named |= foreign & is_surrounding & (together(foreign & is_surrounding) >= _FOREIGN) & is_object
    named |= seen & is_surrounding & (together(unexpected & is_surrounding) >= decisive) & is_object & telling

    strengths = (evidence.presence.sqrt() * (evidence.in_images + evidence.in_corners)).masked_fill(~named, 0)
    columns = {word: column for column, word in enumerate(words)}
    return {
        name: _strongest({word: own[columns[word]] for word in candidates[name]}, looks[name])
        for name, own in zip(dataset.class_names, map(Tensor.tolist, strengths), strict=True)
    }


def _shared_presence(profiles: Tensor) -> Tensor:
    """[classes]: how much of its marks each has in common with a tenth of the others, or at least with one."""
    shared = torch.zeros(len(profiles))
    for label in (profiles.sum(1) >= _SHARED).nonzero()[:, 0].tolist():
        # The largest overlap is the class's own.
        shared[label] = profiles.minimum(profiles[label]).sum(1).topk(max(len(profiles) // 10, 1) + 1).values[-1]
    return shared


def _strongest(strengths: dict[str, float], looks: dict[str, float]) -> dict[str, float]:
    """What was measured comes before what CLIP made of it."""
    strengths = strengths | {look: max(strengths.values(), default=0) + share for look, share in looks.items()}
    ranked = sorted(((strength, word) for word, strength in strengths.items()), reverse=True)[:_MOST_PER_CLASS]
    return {word: strength for strength, word in ranked if strength > 0.25 * ranked[0][0]}


def _gather_evidence(
    backbone: Backbone, dataset: Dataset, means: Tensor, survey: Survey, vectors: Tensor, is_surrounding: Tensor
) -> _Evidence:
    vocabulary, blank = load_vocabulary(), backbone.encode_texts(["a photo."])
    reference = attribute_vectors(backbone, list(vocabulary))
    surrounding = torch.tensor([kind in SURROUNDINGS for kind in vocabulary.values()])
    centred = vectors - reference.mean(0)
    levels, errors, presence = (torch.zeros(len(means), len(vectors)) for _ in range(3))
    for label in range(len(means)):
        corners = survey.corners[survey.labels == label]
        scores = (corners @ centred.T).mean(1)  # [images, attributes]
        levels[label] = scores.mean(0)
        errors[label] = scores.var(0) / len(scores) if len(scores) >= _LEAST_IMAGES else torch.inf
        # A zero-shot choice between the attribute, the other words of its kind, and nothing in particular.
        logits = backbone.logit_scale * corners
        rivals = [
            (logits @ torch.cat([reference[kind], blank]).T).logsumexp(2, True) for kind in (surrounding, ~surrounding)
        ]
        chances = (logits @ vectors.T - torch.where(is_surrounding, rivals[0], rivals[1])).exp().clamp(max=1)
        presence[label] = chances.amax(1).mean(0)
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
