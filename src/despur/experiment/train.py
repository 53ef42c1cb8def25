"""The training stage: a plain probe to compare with, the chosen classifier, and its refit on every image."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from despur.experiment.calibration import calibrated
from despur.experiment.classifier import Classifier, ObjectHead
from despur.experiment.experiment import MODEL, TRAINING, Experiment
from despur.experiment.plan import Plan, make_plan
from despur.experiment.saved_model import save_classifier
from despur.experiment.steps import train_by_steps
from despur.experiment.treatments import Treatments
from despur.files import write_json
from despur.learners.head import AnchoredHead
from despur.terminal import say
from despur.training.head_fit import Recipe


def make_models(experiment: Experiment, into: Path) -> None:
    treatments, plan = Treatments(experiment), None
    if experiment.is_reported or experiment.settings.intervention != "exact":
        say("Choosing the model")
        plan = make_plan(treatments)
    recipe = plan.shielded if plan else treatments.exact_recipe()
    train = train_by_steps if experiment.settings.is_stepped else _solve
    classifier, losses = train(treatments, recipe, "")
    classifier = calibrated(classifier, experiment, plan.trials if plan else None, recipe)
    if plan:
        save_classifier(classifier, into / TRAINING / "shielded")
        plain, plain_losses = _solve(treatments, plan.plain, "")
        save_classifier(plain, into / TRAINING / "plain")
        curves = {model: curve for model, curve in (("plain", plain_losses), ("shielded", losses)) if curve}
        write_json(into / TRAINING / "training.json", _account(experiment, plan) | {"losses": curves})
    if experiment.split.refit_on:  # nothing is held out from the refit, so it takes the first fit's temperature
        classifier = replace(train(treatments, recipe, "refit")[0], temperature=classifier.temperature)
    experiment.trained = classifier
    save_classifier(classifier, into / MODEL)


def _solve(treatments: Treatments, recipe: Recipe, phase_name: str) -> tuple[Classifier, list[float]]:
    experiment, losses = treatments.experiment, list[float]()
    problem = treatments.problem(None if phase_name == "refit" else len(experiment.dataset.train))
    solution, scale = problem.solve(torch.arange(len(problem.labels)), recipe, losses), problem.logit_scale
    weight = solution.weights.get("whole", torch.zeros_like(problem.zero_shot))
    state = {"vectors": weight / scale, "bias": solution.bias / scale}
    if (erasure := solution.erasure) is not None:
        # The solution has the erasure folded in. It is saved apart, since it serves new class names too.
        state |= {
            "vectors": torch.linalg.solve(erasure.double(), weight.double().T).T.float() / scale,
            "erasure": erasure,
        }
    head = AnchoredHead(replace(experiment.task, is_restored=True), AnchoredHead.Settings()).to(experiment.task.device)
    head.load_state_dict(state)
    on_object = None
    if experiment.object_encoder and "object" in solution.weights:
        on_object = ObjectHead(experiment.object_encoder, solution.weights["object"], "whole" not in solution.weights)
    return Classifier(head, on_object=on_object), losses


def _account(experiment: Experiment, plan: Plan) -> dict[str, Any]:
    is_solved = not experiment.settings.is_stepped
    return {
        "recipe": asdict(plan.shielded),
        "choices": [(_describe(experiment, plan.shielded), plan.reason)],
        "candidates": [
            {
                "what": _describe(experiment, each),
                "accuracy": plan.trials.accuracy(each),
                "saved": each == plan.shielded,
            }
            for each in plan.compared
            if len(plan.trials.rows) and is_solved
        ],
        "effects": _effects(experiment, plan) if is_solved else [None] * len(experiment.shortcuts.findings),
    }


def _effects(experiment: Experiment, plan: Plan) -> list[dict[str, Any]]:
    """For each finding: held-out training images with and against it, and how many each model gets right."""
    trials, effects = plan.trials, []
    correct = {"plain": trials.correct(plan.plain), "shielded": trials.correct(plan.shielded)}
    for finding in experiment.shortcuts.findings:
        against = finding.link.against(experiment.images.labels)[trials.rows]
        effects.append(
            {
                side: {"count": int(rows.sum()), **{model: int(right[rows].sum()) for model, right in correct.items()}}
                for side, rows in (("with", ~against & finding.link.classes[trials.labels]), ("against", against))
            }
        )
    return effects


def _describe(experiment: Experiment, recipe: Recipe) -> str:
    settings = experiment.settings
    if settings.is_stepped:
        parts = [f"The {settings.learner} learner" + " with GroupDRO" * settings.group_dro]
    elif recipe.penalty is None:
        return "Zero-shot: the class names alone"
    elif not recipe.even_classes:
        return "A plain probe on the whole image"
    else:
        views = " and ".join({"whole": "the whole image", "object": "the object alone"}[view] for view in recipe.views)
        parts = [f"A linear head on {views} (L2 penalty {recipe.penalty:g})"]
        parts += [f"starting from {recipe.anchor:.0%} of zero-shot"] * bool(recipe.anchor)
    treatments = {
        "groups weighed alike": recipe.balance,
        "the findings' directions erased": recipe.erase,
        "trained on swapped images too": recipe.swaps,
        "with the SAS loss": recipe.sas,
    }
    return ", ".join([*parts, *(text for text, is_used in treatments.items() if is_used)])
