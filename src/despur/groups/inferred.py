"""How each context moves an image's features, and from that, which context an image is in.

A context's shift is measured three ways. Between classes it is precise, but mixed up with what the classes are.
Within classes it is clean, but needs images that go against the shortcut. Swaps, corners and the attributes' texts
say roughly where it points. A Gaussian model weighs the three.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from despur.attributes.findings import Attributes
from despur.attributes.survey import survey_corners
from despur.attributes.vocabulary import attribute_vectors, class_means, load_vocabulary
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.groups.contexts import Contexts, find_contexts
from despur.groups.swaps import Swaps, swap_contexts
from despur.training.logistic import covariance

_ROUNDS = 3
# The prior's variance along each clue, and spread over all directions, as shares of a typical shift's squared length.
_SWAP_CLUE, _CORNER_CLUE, _TEXT_CLUE, _ANY_DIRECTION = 1.0, 0.3, 0.1, 0.8
_TYPICAL_SHIFT = 0.06
_LOG_ODDS_OF_USUAL = 2.0


@dataclass(frozen=True)
class ContextModel:
    contexts: Contexts
    swaps: Swaps
    class_means: Tensor  # [classes, dim], in their usual context
    shifts: Tensor  # [contexts, dim], from the first context
    gauges: Tensor  # [contexts, dim]: the shifts, divided by the variation within a group
    clues: Tensor  # [clues, dim]: from corners and texts, unit length
    scenery: Tensor  # [dim, dim]: how corners and context words vary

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
    count, (_, dim) = len(contexts.names), features.shape
    if count < 2:
        return None
    labels = torch.tensor([sample.label for sample in dataset.train])
    backbone, classes, usual = encoder.backbone, len(contexts.usual), contexts.usual
    survey, swaps = survey_corners(encoder, dataset), swap_contexts(encoder, dataset, contexts, seed)
    vocabulary = attribute_vectors(backbone, list(load_vocabulary()))
    texts = torch.stack(
        [(attribute_vectors(backbone, own) if own else vocabulary).mean(0) for own in contexts.attributes]
    )
    corners = class_means(survey.corners.mean(1), usual[survey.labels], count)
    texts, corners = (functional.normalize(part - part[0], dim=1) for part in (texts, corners))
    by_swaps = functional.normalize(
        _swap_shifts(swaps, features, usual[labels], count), dim=2
    )  # [kinds, contexts, dim]

    means = class_means(features, labels, classes)
    shares = labels.bincount(minlength=classes) / len(labels)
    between = (means - shares @ means) * shares[:, None].sqrt()
    measured = covariance(features) - between.T @ between
    # With few images most directions have not been seen to vary.
    within = measured + (measured.trace() * (1 / dim + 2 / len(labels)) / 4 + 1e-9) * torch.eye(dim)
    # Classes differ along the directions in which their own images, and their names, differ.
    class_spread = (
        measured
        + 1e-6 * torch.eye(dim)
        + measured.trace() / 2 * _unit_trace(covariance(backbone.encode_texts(dataset.class_prompts)))
    )
    class_counts = usual.bincount(minlength=count)
    precisions = []
    for context in range(1, count):
        clues = [(_CORNER_CLUE, corners), (_TEXT_CLUE, texts), *((_SWAP_CLUE, kind) for kind in by_swaps)]
        prior = sum(weight * clue[context].outer(clue[context]) for weight, clue in clues)
        prior = _TYPICAL_SHIFT * (prior + _ANY_DIRECTION * torch.eye(dim) / dim)
        noise = KNOB * class_spread * (1 / class_counts[context] + 1 / class_counts[0])
        precisions.append((prior.double().inverse(), noise.double().inverse()))
    within_precision = within.double().inverse()

    scenery = _unit_trace(covariance(survey.corners.flatten(0, 1))) + _unit_trace(covariance(vocabulary))
    model = ContextModel(
        contexts, swaps, means, torch.empty(0), torch.empty(0), torch.cat([corners[1:], texts[1:]]), scenery
    )
    assigned = usual[labels]
    for _ in range(_ROUNDS):
        contrasts, evidence = within_class_shifts(features, labels, assigned, count)
        cells = torch.where(assigned == usual[labels], labels, classes)
        usual_means = class_means(features, cells, classes + 1)[:classes]
        apart = class_means(usual_means, usual, count)
        shifts = torch.zeros(count, dim)
        for context, (prior_precision, noise_precision) in enumerate(precisions, 1):
            seen = evidence[context] * within_precision
            pull = noise_precision @ (apart[context] - apart[0]).double() + seen @ contrasts[context].double()
            shifts[context] = torch.linalg.solve(prior_precision + noise_precision + seen, pull)
        gauges = shifts @ within_precision.float()
        # Scaled by the spread about the groups' own centres: `within` also holds the shifts themselves.
        residuals = features @ gauges.T - (usual_means @ gauges.T)[labels]
        spread = residuals[assigned == usual[labels]].square().mean(0).sum().clamp(min=1e-9)
        gauges *= (gauges * shifts).sum() / spread
        model = replace(model, class_means=usual_means, shifts=shifts, gauges=gauges)
        assigned = model.assign(features, labels)
    return model


def within_class_shifts(features: Tensor, labels: Tensor, contexts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each context's shift from the first, with class held equal, and about how many images that rests on."""
    design = functional.one_hot(contexts, count)[:, 1:].float()
    design -= class_means(design, labels, int(labels.max()) + 1)[labels]
    inverse = (design.T @ design + 1e-3 * torch.eye(count - 1)).inverse()
    return functional.pad(inverse @ (design.T @ features), (0, 0, 1, 0)), functional.pad(1 / inverse.diag(), (1, 0))


def _swap_shifts(swaps: Swaps, features: Tensor, usual: Tensor, count: int) -> Tensor:
    """Least squares, with a constant for what pasting or restyling does whatever the donor."""
    change = functional.one_hot(swaps.contexts, count) - functional.one_hot(usual[swaps.rows], count)
    change[:, 0] = 1
    moved = swaps.features - features[swaps.rows]
    kinds = [swaps.restyled == kind for kind in swaps.restyled.unique()]
    return torch.stack([change[kind].float().pinverse() @ moved[kind] for kind in kinds])


def _unit_trace(matrix: Tensor) -> Tensor:
    return matrix / matrix.trace().clamp(min=1e-12)


KNOB = 0.5
