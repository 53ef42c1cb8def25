"""Which context each image is in, without any group label."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from despur.attributes.findings import Attributes
from despur.attributes.survey import survey_corners
from despur.attributes.vocabulary import attribute_vectors, class_means, load_vocabulary
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.groups.contexts import Contexts, find_contexts
from despur.groups.shifts import ShiftEstimator, swap_directions, unit_covariance
from despur.groups.swaps import Swaps, swap_contexts

_ROUNDS = 3
_SWAP_CLUE, _CORNER_CLUE, _TEXT_CLUE = 1.0, 0.3, 0.1
_LOG_ODDS_OF_USUAL = 2.0


@dataclass(frozen=True)
class Priors:
    """What is known of the contexts before the training features are looked at."""

    class_names: Tensor  # [classes, dim], text features
    clues: list[tuple[float, Tensor]]  # weights, with directions [contexts, dim]
    hints: Tensor  # [directions, dim]: the clues from corners and texts
    scenery: Tensor  # [dim, dim]: how corners and context words vary


@dataclass(frozen=True)
class ContextModel:
    contexts: Contexts
    swaps: Swaps
    priors: Priors
    class_means: Tensor  # [classes, dim], in their usual context
    shifts: Tensor  # [contexts, dim], from the first context
    gauges: Tensor  # [contexts, dim]: the shifts, divided by the variation within a group

    def leanings(self, features: Tensor, labels: Tensor) -> Tensor:
        """[images, contexts]: the log odds of each context against the usual one of the image's class."""
        usual, gram = self.contexts.usual[labels], self.gauges @ self.shifts.T
        distances = gram.diag()[:, None] + gram.diag() - gram - gram.T
        distances += 2 * _LOG_ODDS_OF_USUAL * (1 - torch.eye(len(gram)))
        along = features @ self.gauges.T - (self.class_means @ self.gauges.T)[labels]
        return along - along.gather(1, usual[:, None]) - distances[usual] / 2

    def assign(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.leanings(features, labels).argmax(1)

    def names(self, features: Tensor, labels: Tensor) -> list[str]:
        return [self.contexts.names[context] for context in self.assign(features, labels).tolist()]


def infer_contexts(encoder: Encoder, dataset: Dataset, features: Tensor, spurious: Attributes) -> list[str]:
    """The context of each training image. No group label is read."""
    labels = torch.tensor([sample.label for sample in dataset.train])
    model = fit_context_model(encoder, dataset, features, spurious)
    return model.names(features, labels) if model else find_contexts(spurious).names * len(labels)


def fit_context_model(
    encoder: Encoder, dataset: Dataset, features: Tensor, spurious: Attributes, seed: int = 0
) -> ContextModel | None:
    """None where all classes share one context: that is no shortcut."""
    contexts = find_contexts(spurious)
    count, usual, backbone = len(contexts.names), contexts.usual, encoder.backbone
    if count < 2:
        return None
    labels = torch.tensor([sample.label for sample in dataset.train])
    survey, swaps = survey_corners(encoder, dataset), swap_contexts(encoder, dataset, contexts, seed)
    vocabulary = attribute_vectors(backbone, list(load_vocabulary()))
    scenery = unit_covariance(survey.corners.flatten(0, 1)) + unit_covariance(vocabulary)
    words = [attribute_vectors(backbone, own) if own else vocabulary for own in contexts.attributes]
    texts = torch.stack([vectors.mean(0) for vectors in words])
    corners = class_means(survey.corners.mean(1), usual[survey.labels], count)
    texts, corners = (functional.normalize(part - part[0], dim=1) for part in (texts, corners))
    clues = [(_SWAP_CLUE, directions) for directions in swap_directions(swaps, features, usual[labels], count)]
    clues += [(_CORNER_CLUE, corners), (_TEXT_CLUE, texts)]
    priors = Priors(backbone.encode_texts(dataset.class_prompts), clues, torch.cat([corners[1:], texts[1:]]), scenery)
    return estimate_context_model(contexts, swaps, priors, features, labels)


def estimate_context_model(
    contexts: Contexts, swaps: Swaps, priors: Priors, features: Tensor, labels: Tensor
) -> ContextModel:
    usual, classes = contexts.usual, len(contexts.usual)
    estimator = ShiftEstimator(features, labels, usual, priors.class_names, priors.clues)
    assigned = usual[labels]
    for _ in range(_ROUNDS):
        is_usual = assigned == usual[labels]
        means = class_means(features, torch.where(is_usual, labels, classes), classes + 1)[:classes]
        shifts = estimator.estimate(assigned, means)
        gauges = shifts @ estimator.within_precision.float()
        # Scaled by the spread about the groups' own centres, since that within a class holds the shifts too.
        residuals = features @ gauges.T - (means @ gauges.T)[labels]
        gauges *= (gauges * shifts).sum() / residuals[is_usual].square().mean(0).sum().clamp(min=1e-9)
        model = ContextModel(contexts, swaps, priors, means, shifts, gauges)
        assigned = model.assign(features, labels)
    return model
