"""Training any learner by steps: from a recipe to a phase, and through the host's loop to a classifier."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from despur.backbone.encoder import Item
from despur.backbone.views import Augmented, View
from despur.data.dataset import Sample
from despur.data.images import content_digests
from despur.errors import DespurError
from despur.evaluation.figures import Figures
from despur.experiment.classifier import Classifier
from despur.experiment.experiment import Experiment
from despur.experiment.ownership import digest_of
from despur.experiment.treatments import Treatments
from despur.learners.objective import Objective
from despur.learners.phase import Phase
from despur.shortcuts.groups.numbering import Groups
from despur.shortcuts.pseudo.categories import PseudoCategories
from despur.training.batches import Batches, PseudoImages
from despur.training.group_dro import GroupDROLoss
from despur.training.head_fit import Recipe, balancing_weights, swap_share
from despur.training.optimiser import Optimiser
from despur.training.sampling import balanced_weights
from despur.training.trackers import tracking

PLAIN_ERM = Recipe(even_classes=False)
_DEFAULT_IMAGES_SEEN, _MOST_DEFAULT_EPOCHS = 600 * 32, 50


def check_validation(experiment: Experiment) -> None:
    """Refuse now what would otherwise stop training later."""
    settings, dataset = experiment.settings, experiment.dataset
    adjusts = settings.group_dro and settings.group_dro_settings.automatic_adjustment
    if settings.uses_validation and not dataset.val:
        raise DespurError(f"{dataset.root} has no validation images to select or adjust on. Keep the last epoch.")
    if (adjusts or settings.final_model == "best_val_group") and any(each.group is None for each in dataset.val):
        needs, remedy = ("Automatic adjustment", "Turn it off") if adjusts else ("best_val_group", "Use best_val")
        raise DespurError(f"{needs} needs the val images' groups, and {dataset.root} has none. {remedy}.")
    if adjusts and settings.groups != "column":
        raise DespurError("Automatic adjustment needs true groups. Turn it off, or take groups from a column.")


def classifier_of(experiment: Experiment) -> Classifier:
    """The experiment's learner as it stands."""
    settings = experiment.settings
    return Classifier(experiment.learner, settings.view, cache_limit_gb=settings.cache_limit_gb, is_shared=True)


def train_by_steps(treatments: Treatments, recipe: Recipe, name: str = "") -> tuple[Classifier, list[float]]:
    """The classifier lasts until the next phase starts. With it comes each epoch's mean loss."""
    experiment = treatments.experiment
    if not treatments.allows("training"):
        experiment.learner.erasure = _erasure(treatments, recipe, len(_samples(experiment, name)))
        return classifier_of(experiment), []
    phase = build_phase(treatments, recipe, name)
    checkpoints = experiment.host.checkpoints(experiment.out, phase)
    with tracking(experiment.settings.tracker or (), experiment.out, name) as phase.track:
        experiment.host.loop(checkpoints)
    checkpoints.restore_best()
    return classifier_of(experiment), phase.losses


def build_phase(treatments: Treatments, recipe: Recipe, name: str = "") -> Phase:
    """It takes the experiment's learner back to its initial weights."""
    experiment, settings, learner = treatments.experiment, treatments.experiment.settings, treatments.experiment.learner
    samples, with_groups = _samples(experiment, name), recipe.balance or (settings.group_dro and name != "erm")
    learner.load_state_dict(experiment.initial_weights)
    if recipe.erase:
        learner.erasure = _erasure(treatments, recipe, len(samples))

    labels = [sample.label for sample in samples]
    contexts = treatments.context_names[: len(samples)] if with_groups else [""] * len(samples)
    weights = _weights(torch.tensor(labels), Groups.of(labels, contexts).ids, recipe)
    swaps = [item for items, _ in treatments.swaps for item in items] if recipe.swaps else []
    if swaps:
        labels += [labels[row] for _, swapped in treatments.swaps for row in swapped.sources.tolist()]
        contexts = [*contexts, *["(swapped)"] * len(swaps)]
        real = torch.ones(len(samples)) if weights is None else weights
        made = torch.full([len(swaps)], swap_share(len(swaps), len(samples)) / len(swaps))
        weights = torch.cat([real / real.sum(), made])
    groups = Groups.of(labels, contexts) if with_groups else None
    if groups and settings.intervention == "exact":
        experiment.host.log(groups.describe(experiment.dataset.class_names))

    batch_size = settings.batch_size or learner.default_batch_size
    seen_in_an_epoch = max(len(labels) // batch_size, 1) * batch_size
    optim = settings.optim_settings(min(math.ceil(_DEFAULT_IMAGES_SEEN / seen_in_an_epoch), _MOST_DEFAULT_EPOCHS))
    if name == "erm":
        optim = optim.changed(max_epoch=settings.erm_epochs or optim.max_epoch, lr=settings.erm_lr or optim.lr)

    views = _training_views(experiment, optim.max_epoch)
    items: list[list[Item]] = [[(sample.path, view) for view in views] for sample in samples]
    is_fresh = isinstance(views[0], Augmented) and not settings.cached_views
    items, limit = items + [[item] * len(views) for item in swaps], 0 if is_fresh else settings.cache_limit_gb
    inputs, frozen = learner.inputs(items, limit), learner.frozen_features(items, limit)
    pseudo, pseudo_images = treatments.pseudo if recipe.sas else None, None
    if pseudo:
        pseudo_inputs = learner.inputs([[(path, experiment.view)] for path in pseudo.paths], settings.cache_limit_gb)
        pseudo_images = PseudoImages(pseudo_inputs, pseudo.labels, settings.pseudo_batch_size)
    ids, device = groups.ids if groups else None, experiment.task.device
    batches = Batches(
        inputs,
        torch.tensor(labels),
        batch_size,
        settings.seed,
        weights,
        ids,
        pseudo_images,
        device,
        settings.workers,
        frozen,
    )

    group_loss = (
        GroupDROLoss(groups.ids.bincount(), settings.group_dro_settings) if groups and settings.group_dro else None
    )
    words = pseudo.words if pseudo and settings.prompted_categories else ()
    objective = Objective(learner, pseudo.loss if pseudo else None, settings.sas_weight, group_loss, words).to(device)
    contents: dict[str, Any] = {
        "attributes and pseudo images": pseudo and _pseudo_digest(pseudo),
        "groups": groups and digest_of(groups.ids.tolist()),
    }
    if recipe.erase or swaps:
        contents["the findings"] = digest_of([experiment.spurious.spurious, asdict(recipe), len(swaps)])
    key = [experiment.training_digest, settings.as_json(), experiment.task.descriptions, asdict(recipe), contents]
    optimiser = Optimiser(learner, optim, fp16=experiment.task.dtype == torch.float16)
    phase = Phase(name, objective, batches, optimiser, contents, digest_of(key))
    if name != "erm" and settings.uses_validation:
        phase.validate = lambda: _validate(experiment, groups, group_loss)
    return phase


def _samples(experiment: Experiment, phase_name: str) -> Sequence[Sample]:
    return experiment.split.trained if phase_name == "refit" else experiment.dataset.train


def _erasure(treatments: Treatments, recipe: Recipe, count: int) -> Tensor | None:
    if not recipe.erase:
        return None
    matrix = treatments.problem(count).eraser("whole", torch.arange(count), recipe.swaps)
    return matrix.to(treatments.experiment.task.device)


def _weights(labels: Tensor, groups: Tensor, recipe: Recipe) -> Tensor | None:
    """For drawing batches. Without any, every epoch is a shuffle."""
    if recipe.even_classes:
        return balancing_weights(labels, groups * recipe.balance)
    return balanced_weights(groups) if recipe.balance else None


def _training_views(experiment: Experiment, epochs: int) -> list[View]:
    settings = experiment.settings
    if not settings.crop_scale and not settings.flip:
        return [experiment.view]
    count = min(settings.cached_views, epochs) or 1
    return [Augmented(number, settings.crop_scale or (1.0, 1.0), settings.flip) for number in range(count)]


def _pseudo_digest(pseudo: PseudoCategories) -> str:
    """An attribute is known by its images' folder, wherever that has moved to."""
    images = list(zip((Path(path).parent.name for path in pseudo.paths), content_digests(pseudo.paths), strict=True))
    return digest_of([pseudo.loss.owners.tolist(), pseudo.labels.tolist(), images])


def _validate(experiment: Experiment, groups: Groups | None, group_loss: GroupDROLoss | None) -> float | None:
    samples, final_model = experiment.dataset.val, experiment.settings.final_model
    logits = torch.cat(list(classifier_of(experiment).logits([sample.path for sample in samples])))
    if groups and group_loss and group_loss.settings.automatic_adjustment:
        losses = functional.cross_entropy(logits, torch.tensor([each.label for each in samples]), reduction="none")
        group_loss.adjust(groups.means(losses, samples))
    if final_model == "last_step":
        return None
    name = "accuracy" if final_model == "best_val" else "worst_group_accuracy"
    figure = float(Figures(samples, logits.argmax(1), experiment.dataset.class_names).as_json()[name])
    experiment.host.log(f"validation {name} {figure:.2f}%")
    return figure
