"""Class vectors from descriptions, for the learners that keep the text tower frozen."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from despur.learners.base import Task
from despur.options import Options


class DescribedSettings(Options):
    describe_classes: bool = True  # with their attributes, where they have some
    described_by: Literal["core", "all", "nonspurious"] = "core"  # which attributes


def described_vectors(task: Task, settings: DescribedSettings) -> Tensor:
    """[classes, dim]: half from a class's prompt with all its attributes, half from it with one at a time."""
    texts = []
    for name, prompt in zip(task.dataset.class_names, task.dataset.class_prompts, strict=True):
        parts = task.descriptions.get(name) if settings.describe_classes else None
        texts.append(
            [f"{prompt.rstrip('.')}, with {part}." for part in (", ".join(parts), *parts)] if parts else [prompt]
        )
    features = task.backbone.encode_texts([text for own in texts for text in own]).split([len(own) for own in texts])
    vectors = [own[0] + own[1:].sum(0) / max(len(own) - 1, 1) for own in features]
    return functional.normalize(torch.stack(vectors), dim=-1)
