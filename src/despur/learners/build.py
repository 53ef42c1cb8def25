"""From settings to a learner."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.data.dataset import Dataset
from despur.learners.base import Learner
from despur.learners.head import AnchoredHead
from despur.learners.prompts import PromptLearner
from despur.learners.settings import LearnerSettings
from despur.learners.tower import TowerLearner

Descriptions = Mapping[str, Sequence[str]]


def build_learner(
    backbone: Backbone, dataset: Dataset, settings: LearnerSettings, descriptions: Descriptions | None = None
) -> Learner:
    """An untrained learner on the backbone's device. Random initial values come from torch's global generator."""
    if settings.learner == "prompts":
        return PromptLearner(backbone, dataset.class_words, settings)
    vectors = described_vectors(backbone, dataset, (settings.describe_classes and descriptions) or {})
    if settings.learner == "head":
        return AnchoredHead(vectors, backbone.logit_scale).to(backbone.device)
    return TowerLearner(backbone, dataset, vectors, settings)


def described_vectors(backbone: Backbone, dataset: Dataset, descriptions: Descriptions) -> Tensor:
    """[classes, dim]: half from a class's prompt with all its core attributes, half from it with one at a time."""
    texts = []
    for name, prompt in zip(dataset.class_names, dataset.class_prompts, strict=True):
        parts = descriptions.get(name)
        texts.append(
            [f"{prompt.rstrip('.')}, with {part}." for part in (", ".join(parts), *parts)] if parts else [prompt]
        )
    features = backbone.encode_texts([text for own in texts for text in own]).split([len(own) for own in texts])
    vectors = [own[0] + own[1:].sum(0) / max(len(own) - 1, 1) for own in features]
    return functional.normalize(torch.stack(vectors), dim=-1)
