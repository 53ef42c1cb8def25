"""From settings to a learner."""

from despur.backbone.clip import Backbone
from despur.data.dataset import Dataset
from despur.training.learners.base import Learner
from despur.training.learners.prompts import PromptLearner
from despur.training.learners.settings import LearnerSettings
from despur.training.learners.tower import TowerLearner


def build_learner(backbone: Backbone, dataset: Dataset, settings: LearnerSettings) -> Learner:
    """An untrained learner on the backbone's device. Random initial values come from torch's global generator."""
    if settings.learner == "prompts":
        return PromptLearner(backbone, dataset.class_words, settings)
    return TowerLearner(backbone, backbone.encode_texts(dataset.class_prompts), settings)
