"""The training stage: a plain probe to compare with, the shielded classifier, and its refit on every image."""

import math
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from despur.backbone.encoder import CENTRE
from despur.files import write_json
from despur.pipeline.classifier import Classifier
from despur.pipeline.material import MODEL, TRAINING, Material
from despur.pipeline.plan import Plan, make_plan
from despur.terminal import progress, say
from despur.training.batches import Batches, PseudoImages
from despur.training.erasure import Erased
from despur.training.group_dro import GroupDROLoss
from despur.training.head_fit import Recipe, Rows
from despur.training.inputs import CachedItems
from despur.training.learners.build import build_learner
from despur.training.learners.head import AnchoredHead
from despur.training.learners.settings import LearnerSettings
from despur.training.loop import fit
from despur.training.method import Method
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings

_BATCH_SIZE, _PSEUDO_BATCH_SIZE, _STEPS, _MOST_EPOCHS = 32, 8, 600, 50
_LEARNERS = {
    "head": (LearnerSettings("head"), OptimSettings("adam", lr=3e-4, weight_decay=0.0)),
    "prompts": (LearnerSettings("prompts", ctx_init="a photo of a"), OptimSettings("sgd", lr=2e-3)),
    # The discriminant counts images as they are drawn, which says nothing once groups are reweighted.
    "tower": (LearnerSettings("tower", discriminant=0.0), OptimSettings("adamw", lr=1e-3, weight_decay=0.0)),
}


def make_models(run: Material, into: Path) -> None:
    say("Choosing how to train")
    plan = make_plan(run)
    fitted = plan.rows[plan.rows.sources < len(run.dataset.train)]
    curves: dict[str, list[float]] = {"plain": [], "shielded": []}
    _solved(run, plan, fitted, plan.plain, curves["plain"]).save(into / TRAINING / "plain")
    train = _solved if run.settings.learner == "head" and not run.settings.group_dro else _stepped
    classifier = train(run, plan, fitted, plan.shielded, curves["shielded"])
    classifier.save(into / TRAINING / "shielded")
    (train(run, plan, plan.rows, plan.shielded, []) if run.split.refit_on else classifier).save(into / MODEL)
    record = {"recipe": asdict(plan.shielded), "choices": plan.choices, "losses": curves}
    write_json(into / TRAINING / "training.json", record)


def _solved(run: Material, plan: Plan, rows: Rows, recipe: Recipe, losses: list[float]) -> Classifier:
    backbone, solution = run.encoder.backbone, plan.problem.solve(rows, recipe, losses)
    matrix = _erasure(plan, recipe)
    # The solution has the erasure folded in. It is saved apart, since it serves new class names too.
    vectors = torch.linalg.solve(matrix.double(), solution.weight.double().T).T.float() / backbone.logit_scale
    head = AnchoredHead(vectors, backbone.logit_scale)
    head.bias = nn.Parameter(solution.bias / backbone.logit_scale)
    return Classifier(run.encoder, run.dataset, _LEARNERS["head"][0], Erased(head, matrix).to(backbone.device))


def _stepped(run: Material, plan: Plan, rows: Rows, recipe: Recipe, losses: list[float]) -> Classifier:
    backbone, (settings, optim) = run.encoder.backbone, _LEARNERS[run.settings.learner]
    rows = rows if recipe.swaps else rows[~rows.swapped]
    swapped = run.context_model.swaps.items if run.context_model and recipe.swaps else []
    items = [*swapped, *((run.split.trained[source].path, CENTRE) for source in rows.sources[~rows.swapped].tolist())]
    with torch.random.fork_rng([]):
        torch.manual_seed(run.settings.seed)
        learner = Erased(build_learner(backbone, run.dataset, settings), _erasure(plan, recipe))

    sas, pseudo = None, None
    if recipe.sas and plan.pseudo:
        inputs = CachedItems(run.encoder, [(path, CENTRE) for path in plan.pseudo.paths], learner.tuned_blocks)
        sas, pseudo = plan.pseudo.loss, PseudoImages(inputs, plan.pseudo.labels, _PSEUDO_BATCH_SIZE)
    group_loss = GroupDROLoss(rows.groups.bincount()) if run.settings.group_dro else None
    method = Method(learner, sas, run.settings.sas_weight, group_loss).to(backbone.device)
    batches = Batches(
        CachedItems(run.encoder, items, learner.tuned_blocks),
        rows.labels,
        _BATCH_SIZE,
        run.settings.seed,
        rows.balancing_weights() if recipe.balance else None,
        rows.groups,
        pseudo,
        backbone.device,
    )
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


def _erasure(plan: Plan, recipe: Recipe) -> Tensor:
    eraser = plan.problem.eraser
    return eraser if recipe.erase and eraser is not None else torch.eye(plan.problem.zero_shot.shape[1])
