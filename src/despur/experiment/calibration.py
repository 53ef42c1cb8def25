"""Calibrating a classifier on images that it was not trained on, and that are not the user's test split."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from despur.data.dataset import Sample
from despur.data.overlap import exact_copies, find_units, unseen
from despur.experiment.classifier import Classifier
from despur.experiment.experiment import Experiment
from despur.terminal import say
from despur.training.head_fit import Recipe
from despur.training.temperature import FEWEST_IMAGES, fit_temperature
from despur.training.trials import Trials

_ENOUGH_IMAGES = 1_000


def calibrated(classifier: Classifier, experiment: Experiment, trials: Trials | None, recipe: Recipe) -> Classifier:
    """A solved head has `trials` of its recipe out of fold. Training by steps is too costly to repeat for each fold."""
    if trials and not experiment.settings.is_stepped:
        logits, labels = trials.logits(recipe), trials.labels
    elif not experiment.is_reported and not experiment.settings.uses_validation:
        return classifier  # the papers' protocol leaves the validation images alone
    else:
        logits, labels = _held_out_logits(classifier, _held_out(experiment))
    if len(labels) < FEWEST_IMAGES and experiment.is_reported:
        remedy = "Add a validation split" if experiment.settings.is_stepped else "Add training images"
        say(f"Confidences are not calibrated: that takes {FEWEST_IMAGES} held-out images, test images aside. {remedy}.")
    return replace(classifier, temperature=fit_temperature(logits, labels))


def _held_out(experiment: Experiment) -> Sequence[Sample]:
    dataset, samples = experiment.dataset, experiment.dataset.test
    if experiment.split.scored_as == "test":
        tested = {sample.path for sample in experiment.loaded.test}  # some benchmarks validate on their test images
        samples = tuple(sample for sample in experiment.loaded.val if sample.path not in tested)
    samples = tuple(random.Random(experiment.settings.seed).sample(samples, min(len(samples), _ENOUGH_IMAGES)))
    return samples and unseen(samples, dataset.train, find_units(dataset.train + samples, exact_copies))[0]


def _held_out_logits(classifier: Classifier, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    batches = classifier.logits([sample.path for sample in samples]) if samples else ()
    logits = torch.cat([torch.empty(0, len(classifier.class_names)), *batches])
    return logits, torch.tensor([sample.label for sample in samples])
