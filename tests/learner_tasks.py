"""Building learners in tests, and one that is written as a user would write it."""

from pathlib import Path

import torch

import despur
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.learners.base import LEARNERS, Task


@despur.register_learner
class Outsider(despur.Learner):
    name = "outsider"

    class Settings(despur.Options):
        start: float = 1.0

    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.register_buffer("texts", task.backbone.encode_texts(task.dataset.class_prompts), persistent=False)
        self.matrix = torch.nn.Parameter(settings.start * torch.eye(task.backbone.dim))

    def class_vectors(self):
        return torch.nn.functional.normalize(self.texts @ self.matrix)


def dataset_of(*names):
    return Dataset(Path(), names, names, ())


def build_learner(name, backbone, dataset, descriptions=None, **options):
    kind = LEARNERS[name]
    return kind(Task.on(Encoder(backbone), dataset, descriptions=descriptions or {}), kind.Settings(**options))
