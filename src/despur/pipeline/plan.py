"""Deciding how hard to intervene, and saying why."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import torch

from despur.groups.file import read_groups
from despur.groups.inferred import estimate_context_model
from despur.groups.shifts import within_class_shifts
from despur.names import is_meaningless
from despur.pipeline.material import GROUPS, PSEUDO, Material
from despur.pseudo.categories import PseudoCategories, find_pseudo_images, pseudo_categories
from despur.training.erasure import eraser
from despur.training.head_fit import HeadProblem, Recipe, Rows, Shielding
from despur.training.logistic import Linear
from despur.training.selection import Trials, starting_penalty

_CLEAR_HARM = 0.05
_GOOD_ZERO_SHOT = 0.85
# Of a plain probe's accuracy above chance. Losing some is the price of dropping a shortcut.
_LEAST_SKILL_LEFT = 0.25
_PARTS = {  # in the order that they are judged, swaps last
    "sas": "Pseudo-category loss (SAS)",
    "erase": "Erasure of the context directions",
    "balance": "Group balancing",
    "swaps": "Context swaps",
}


@dataclass(frozen=True)
class Plan:
    problem: HeadProblem
    rows: Rows  # held-out images too
    pseudo: PseudoCategories | None
    plain: Recipe
    shielded: Recipe
    choices: list[tuple[str, str]]


def make_plan(run: Material) -> Plan:
    backbone, dataset, settings = run.encoder.backbone, run.dataset, run.settings
    rows = _rows(run)
    fitted = rows[rows.sources < len(dataset.train)]
    shielded = {name: run.findings.spurious[name] for name in run.shielded_classes}
    pseudo = pseudo_categories(backbone, dataset.class_names, find_pseudo_images(run.out / PSEUDO, shielded))
    shielding = (
        Shielding(pseudo.loss, run.encoder.features(pseudo.paths), pseudo.labels, settings.sas_weight)
        if pseudo
        else None
    )
    problem = HeadProblem(
        backbone.encode_texts(dataset.class_prompts),
        backbone.logit_scale,
        _eraser(run, fitted, is_whole=True),
        shielding,
    )

    ordinary = Trials(problem, fitted, False, settings.seed, partial(_eraser, run))
    plain = ordinary.tune_penalty(Recipe(anchor=0.0, penalty=1e-4), errors=0.0)
    has_groups = len(fitted.groups.unique()) > len(dataset.class_names)
    full = Recipe(
        swaps=settings.swaps and bool(rows.swapped.any()),
        balance=(settings.balance or settings.group_dro) and has_groups,
        erase=settings.erase and problem.eraser is not None,
        sas=shielding is not None,
    )
    why = "Every part is switched off." if has_groups else "No context sets some classes apart from others."
    if any(getattr(full, part) for part in _PARTS):
        full = replace(full, penalty=starting_penalty(len(dataset.train) / len(dataset.class_names)))
        asked_for = set(_PARTS) if settings.intervention == "full" else {"balance"} if settings.group_dro else set()
        recipe, choices = _choose_parts(
            Trials(problem, fitted, True, settings.seed, partial(_eraser, run)), full, asked_for
        )
        chance, before, after = 1 / len(dataset.class_names), ordinary(plain).accuracy, ordinary(recipe).accuracy
        if asked_for or after - chance >= _LEAST_SKILL_LEFT * (before - chance):
            return Plan(problem, rows, pseudo, plain, recipe, [*choices, _describe_head(recipe)])
        why = f"It took held-out accuracy from {before:.1%} to {after:.1%}: what it removes is the classes themselves."
    # Where zero-shot leaves little to gain, staying near it guards against a shortcut that was not named.
    zero_shot = Linear(problem.zero_shot, torch.zeros(len(problem.zero_shot))).predict(fitted.features)
    penalty = 1e-2 if (zero_shot == fitted.labels).float().mean() >= _GOOD_ZERO_SHOT else 1e-4
    usual = Recipe(anchor=0.0 if all(map(is_meaningless, dataset.class_words)) else 1.0, penalty=penalty)
    recipe = ordinary.tune_anchor(ordinary.tune_penalty(usual, errors=1.5), errors=1.5)
    return Plan(problem, rows, None, plain, recipe, [("No intervention", why), _describe_head(recipe)])


def _choose_parts(trials: Trials, full: Recipe, asked_for: set[str]) -> tuple[Recipe, list[tuple[str, str]]]:
    """Held-out images share the bias and flatter a head that uses it, so doing less needs clear proof."""
    # A head that is trained on swaps passes a test on swaps, whatever it does with real counter-examples.
    tested = trials.tune_penalty(trials.tune_anchor(replace(full, swaps=False), errors=0.5), 2.0, most=full.penalty)
    choices = []
    for part in (part for part in _PARTS if getattr(full, part)):
        used, without = (Recipe(**asdict(tested) | {part: is_on}) for is_on in (True, False))
        tested = used if part in asked_for else trials.prefer(used, [without], errors=2.0, margin=_CLEAR_HARM)
        figures = f"{trials(used).accuracy:.1%} with it and {trials(without).accuracy:.1%} without"
        verdict = "used" if tested == used else "left out"
        choices.append((f"{_PARTS[part]}: {verdict}", f"Held-out accuracy, with all groups alike, was {figures}."))
    return tested, choices


def _rows(run: Material) -> Rows:
    model, labels = run.context_model, run.trained_labels
    names = read_groups(run.out / GROUPS, run.dataset, run.split.trained)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    contexts = torch.tensor([numbers[name] for name in names])
    rows = Rows(
        run.trained_features, labels, contexts, torch.arange(len(labels)), torch.zeros(len(labels), dtype=torch.bool)
    )
    if model is None or run.settings.groups == "column":
        return rows
    swaps = model.swaps
    swap_contexts = torch.tensor([numbers.setdefault(name, len(numbers)) for name in model.contexts.names])[
        swaps.contexts
    ]
    return Rows(
        torch.cat([swaps.features, rows.features]),
        torch.cat([labels[swaps.rows], labels]),
        torch.cat([swap_contexts, contexts]),
        torch.cat([swaps.rows, rows.sources]),
        torch.cat([torch.ones(len(swaps.rows), dtype=torch.bool), rows.swapped]),
    )


def _eraser(run: Material, rows: Rows, is_whole: bool = False) -> torch.Tensor | None:
    if run.settings.groups == "column":
        count = int(rows.contexts.max()) + 1
        # Many groups would take many directions with them.
        if 1 < count <= rows.features.shape[1] // 16:
            shifts, evidence = within_class_shifts(rows.features, rows.labels, rows.contexts, count)
            return eraser(shifts[evidence > 1]) if (evidence > 1).any() else None
        return None
    model = run.context_model
    if model is None:
        return None
    if not is_whole:
        real = rows[~rows.swapped]
        model = estimate_context_model(model.contexts, model.swaps, model.priors, real.features, real.labels)
    return eraser(model.shifts[1:], model.priors.hints, model.priors.scenery)


def _describe_head(recipe: Recipe) -> tuple[str, str]:
    start = (
        f"starts from {recipe.anchor:.0%} of the zero-shot classifier" if recipe.anchor else "ignores the class names"
    )
    return (
        f"The head {start}, with an L2 penalty of {recipe.penalty:g}",
        "Nothing did clearly better in cross-validation.",
    )
