"""The training stage: a plain probe to compare with, the chosen classifier, and its refit on every image."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from despur.backbone.encoder import WHOLE
from despur.experiment.classifier import Classifier, ObjectHead
from despur.experiment.experiment import MODEL, TRAINING, Experiment
from despur.experiment.plan import Plan, make_plan
from despur.files import write_json
from despur.learners.build import build_learner
from despur.learners.head import AnchoredHead
from despur.learners.objective import Objective
from despur.learners.settings import LearnerSettings
from despur.terminal import progress, say
from despur.training.batches import Batches, PseudoImages
from despur.training.erasure import Erased
from despur.training.group_dro import GroupDROLoss
from despur.training.head_fit import HeadProblem, Recipe, balancing_weights, group_numbers, swap_share
from despur.training.inputs import CachedItems
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings

_BATCH_SIZE, _PSEUDO_BATCH_SIZE, _STEPS, _MOST_EPOCHS = 32, 8, 600, 50
_LEARNERS = {
    "head": (LearnerSettings("head"), OptimSettings("adam", lr=3e-4, weight_decay=0.0)),
    "prompts": (LearnerSettings("prompts", ctx_init="a photo of a"), OptimSettings("sgd", lr=2e-3)),
    # The discriminant counts images as they are drawn, which says nothing once groups are reweighted.
    "tower": (LearnerSettings("tower", discriminant=0.0), OptimSettings("adamw", lr=1e-3, weight_decay=0.0)),
}


def make_models(run: Experiment, into: Path) -> None:
    say("Choosing the model")
    plan = make_plan(run)
    curves: dict[str, list[float]] = {"plain": [], "shielded": []}
    _solved(run, plan, plan.problem, plan.plain, curves["plain"]).save(into / TRAINING / "plain")
    train = _stepped if run.settings.is_stepped else _solved
    classifier = train(run, plan, plan.problem, plan.shielded, curves["shielded"])
    classifier.save(into / TRAINING / "shielded")
    (train(run, plan, plan.refit, plan.shielded, []) if run.split.refit_on else classifier).save(into / MODEL)
    record = {
        "recipe": asdict(plan.shielded),
        "choices": [(_describe(run, plan.shielded), plan.reason)],
        "candidates": [
            {"what": _describe(run, each), "accuracy": plan.trials.accuracy(each), "saved": each == plan.shielded}
            for each in plan.compared
            if len(plan.trials.rows) and not run.settings.is_stepped
        ],
        "effects": {} if run.settings.is_stepped else _effects(run, plan),
        "losses": {model: losses for model, losses in curves.items() if losses},
    }
    write_json(into / TRAINING / "training.json", record)


def _solved(run: Experiment, plan: Plan, problem: HeadProblem, recipe: Recipe, losses: list[float]) -> Classifier:
    backbone, solution = run.encoder.backbone, problem.solve(torch.arange(len(problem.labels)), recipe, losses)
    matrix = torch.eye(backbone.dim) if solution.erasure is None else solution.erasure
    # The solution has the erasure folded in. It is saved apart, since it serves new class names too.
    weight = solution.weights.get("whole", torch.zeros_like(problem.zero_shot))
    head = AnchoredHead(
        torch.linalg.solve(matrix.double(), weight.double().T).T.float() / backbone.logit_scale, backbone.logit_scale
    )
    head.bias = nn.Parameter(solution.bias / backbone.logit_scale)
    on_object = None
    if run.object_encoder and "object" in solution.weights:
        on_object = ObjectHead(run.object_encoder, solution.weights["object"], is_alone="whole" not in solution.weights)
    return Classifier(
        run.encoder, run.dataset, _LEARNERS["head"][0], Erased(head, matrix).to(backbone.device), on_object
    )


def _stepped(run: Experiment, plan: Plan, problem: HeadProblem, recipe: Recipe, losses: list[float]) -> Classifier:
    backbone, (settings, optim) = run.encoder.backbone, _LEARNERS[run.settings.learner]
    rows, labels = torch.arange(len(problem.labels)), problem.labels
    items = [(sample.path, WHOLE) for sample in run.split.trained[: len(rows)]]
    contexts, weights = problem.contexts, balancing_weights(labels, problem.contexts * recipe.balance)
    if recipe.swaps:
        sources = torch.cat([swapped.sources for swapped in problem.swapped])
        labels, contexts = torch.cat([labels, labels[sources]]), torch.cat([contexts, sources * 0 + contexts.max() + 1])
        weights = torch.cat([weights, torch.full(sources.shape, swap_share(len(sources), len(rows)) / len(sources))])
    matrix = problem.eraser("whole", rows, recipe.swaps) if recipe.erase else torch.eye(backbone.dim)
    with torch.random.fork_rng([]):
        torch.manual_seed(run.settings.seed)
        learner = Erased(build_learner(backbone, run.dataset, settings), matrix)

    sas, pseudo, groups = None, None, group_numbers(labels, contexts)
    if recipe.sas and plan.pseudo:
        inputs = CachedItems(run.encoder, [(path, WHOLE) for path in plan.pseudo.paths], learner.tuned_blocks)
        sas, pseudo = plan.pseudo.loss, PseudoImages(inputs, plan.pseudo.labels, _PSEUDO_BATCH_SIZE)
    group_loss = GroupDROLoss(groups.bincount()) if run.settings.group_dro else None
    method = Objective(learner, sas, run.settings.sas_weight, group_loss).to(backbone.device)
    inputs = CachedItems(run.encoder, [*items, *plan.swaps * recipe.swaps], learner.tuned_blocks)
    batches = Batches(inputs, labels, _BATCH_SIZE, run.settings.seed, weights, groups, pseudo, backbone.device)
    optim = replace(optim, lr_scheduler="cosine", max_epoch=min(math.ceil(_STEPS / len(batches)), _MOST_EPOCHS))
    steps: list[Tensor] = []
    with progress("Training", optim.max_epoch * len(batches)) as advance:

        def record(module: nn.Module, batch: object, terms: dict[str, Tensor]) -> None:
            steps.append(terms["loss"].detach())
            advance(1)

        method.register_forward_hook(record)
        fit(method, batches, Optimiser(learner, optim, backbone.dtype == torch.float16), log=lambda line: None)
    losses += [float(part.mean()) for part in torch.stack(steps).split(math.ceil(len(steps) / 60))]
    return Classifier(run.encoder, run.dataset, settings, learner)


def _effects(run: Experiment, plan: Plan) -> dict[str, Any]:
    """For each finding: held-out training images with and against it, and how many each model gets right."""
    trials, effects = plan.trials, {}
    correct = {"plain": trials.correct(plan.plain), "shielded": trials.correct(plan.shielded)}
    for finding in run.shortcuts.findings:
        against = finding.link.against(run.images.labels)[trials.rows]
        effects[finding.name] = {
            side: {"count": int(rows.sum()), **{model: int(right[rows].sum()) for model, right in correct.items()}}
            for side, rows in (("with", ~against & finding.link.classes[trials.labels]), ("against", against))
        }
    return effects


def _describe(run: Experiment, recipe: Recipe) -> str:
    settings = run.settings
    if recipe.penalty is None:
        return "Zero-shot: the class names alone"
    if not recipe.even_classes:
        return "A plain probe on the whole image"
    if settings.is_stepped:
        parts = [f"The {settings.learner} learner" + " with GroupDRO" * settings.group_dro]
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
