"""Spurious attribute probing (Tian et al., 2025): the concept probe, the γ rule and the SCR."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from despur.backbone.clip import Backbone
from despur.data.dataset import Dataset
from despur.rows import Rows
from despur.shortcuts.attributes.spurious import Attributes, SpuriousAttributes
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.training.logistic import Linear, covariance, fit_logistic
from despur.training.sampling import balanced_weights

# A weakly regularised probe puts its weight on noise that tells near-synonyms apart.
_PENALTY = 0.05


def probe_attributes(
    backbone: Backbone,
    dataset: Dataset,
    features: Rows,
    core: Attributes,
    noncore: Attributes,
    named: Attributes | None = None,
) -> SpuriousAttributes:
    """The γ rule's picks or else the `named` attributes, with the probe's weights and each class's SCR."""
    own = {n: list(dict.fromkeys([*core[n], *noncore[n], *(named[n] if named else ())])) for n in dataset.class_names}
    columns = {word: column for column, word in enumerate(dict.fromkeys(w for words in own.values() for w in words))}
    labels = torch.tensor([sample.label for sample in dataset.train])
    probe = concept_probe(features, labels, attribute_vectors(backbone, list(columns)), len(own))
    weights = {
        name: dict(zip(words, probe[label, [columns[word] for word in words]].tolist(), strict=True))
        for label, (name, words) in enumerate(own.items())
    }
    spurious = named or {name: gamma_rule(weights[name], core[name], noncore[name]) for name in own}
    scr = {name: spurious_correlation_ratio(weights[name], spurious[name]) for name in own}
    return SpuriousAttributes(spurious, scr, weights)


def concept_probe(features: Rows, labels: Tensor, vectors: Tensor, classes: int) -> Tensor:
    """[classes, attributes]: a class-balanced linear probe on the standardised similarities to `vectors`.

    The scores are a linear map of the features, so the probe is solved in their few dimensions, with the same result.
    """
    if not len(vectors):
        return torch.zeros(classes, 0)
    spread = ((vectors @ covariance(features)) * vectors).sum(1).clamp(min=1e-12).sqrt()
    to_scores = vectors / (spread[:, None] * math.sqrt(len(vectors)))  # [attributes, dim], total variance 1
    directions, lengths, axes = torch.linalg.svd(to_scores, full_matrices=False)
    start = Linear(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    fitted = fit_logistic(
        features, labels, balanced_weights(labels), start, _PENALTY / classes, lengths[:, None] * axes
    )
    return fitted.weight @ axes.T / lengths.clamp(min=1e-4 * float(lengths[0])) @ directions.T


def gamma_rule(weights: Mapping[str, float], core: Sequence[str], noncore: Sequence[str]) -> list[str]:
    """The non-core attributes that weigh at least γ, the least weight of a core one. Strongest first."""
    gamma = min((weights[word] for word in core), default=math.inf)
    picks = [word for word in noncore if word not in core and weights[word] >= gamma]
    return sorted(picks, key=weights.__getitem__, reverse=True)


def spurious_correlation_ratio(weights: Mapping[str, float], spurious: Sequence[str]) -> float:
    """The share of a class's positive weight, over its own attributes, that lies on spurious ones."""
    total = sum(max(weight, 0) for weight in weights.values())
    return sum(max(weights[word], 0) for word in spurious) / total if total else 0.0
