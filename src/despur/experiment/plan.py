"""Choosing the model: candidates compete on real held-out training images, the most protected first."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from despur.backbone.encoder import WHOLE, Item
from despur.experiment.experiment import GROUPS, PSEUDO, Experiment
from despur.names import is_meaningless, loose
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.shortcuts.groups.file import read_groups
from despur.shortcuts.pseudo.categories import PseudoCategories, find_pseudo_images, pseudo_categories
from despur.shortcuts.swaps import swap_values
from despur.training.head_fit import ZERO_SHOT, HeadProblem, Recipe, Shielding
from despur.training.trials import Bar, Trials

_PENALTIES = (0.1, 0.3, 1.0, 0.03, 0.01)
_PLAIN_PENALTIES = (1.0, 0.1, 0.01, 0.001)
# Held-out images share any bias, and favour a model that uses it. The less they can show, the higher the bar for
# giving up protection.
_UNBIASED, _MEASURED, _UNMEASURED, _TOO_FEW = Bar(0.5), Bar(1.0), Bar(0.5, 0.01), Bar(2.0, 0.01)
_REASONS = {
    _UNBIASED: "No candidate did clearly better on held-out training images.",
    _MEASURED: "No candidate did clearly better on held-out training images, counting those that go against a "
    "finding as much as those that go with it.",
    _UNMEASURED: "No harm was measured, so this is the most protected candidate that costs next to nothing on "
    "held-out training images.",
    _TOO_FEW: "Too few images go against the finding to measure a gain. This is the most protected candidate that "
    "costs little on held-out training images. Its gain is unmeasured.",
}
_GOOD_ZERO_SHOT = 0.1  # it is within this much of a plain probe's accuracy
_TOO_FEW_AGAINST = 10
_MOST_LOST_IN_SWAPS = 0.2
# Of the plain probe's accuracy above chance. Losing some is the price of dropping a shortcut.
_LEAST_SKILL_LEFT = 0.25


@dataclass(frozen=True)
class Plan:
    problem: HeadProblem  # on the training images
    refit: HeadProblem  # with the held-out ones too
    swaps: list[Item]  # the images of `problem.swapped`
    pseudo: PseudoCategories | None
    trials: Trials
    plain: Recipe
    shielded: Recipe
    compared: list[Recipe]
    reason: str


def make_plan(run: Experiment) -> Plan:
    settings, images, treated = run.settings, run.images, run.shortcuts.treated
    refit, swaps, pseudo, is_given = _problem(run)
    count = len(images.labels)
    views = {name: features[:count] for name, features in refit.views.items()}
    problem = replace(refit, views=views, labels=images.labels, contexts=refit.contexts[:count])

    # Images against a link that did no measured harm are mostly just hard ones, and would steer the choice by noise.
    is_measured = is_given or any(finding.grade == "harmful" for finding in treated)
    trials = Trials(problem, images.folds, problem.contexts if is_measured else images.labels, images.is_independent)
    plain = max(
        (Recipe(penalty=penalty, even_classes=False) for penalty in _PLAIN_PENALTIES),
        key=lambda recipe: float(trials.correct(recipe).sum()),
    )
    is_forced = settings.intervention == "full"
    full = Recipe(
        tuple(problem.views),
        balance=(settings.balance or settings.group_dro) and (is_measured or is_forced),
        erase=settings.erase and bool(problem.values or problem.words is not None),
        swaps=bool(problem.swapped),
        sas=is_forced and pseudo is not None,
    )
    anchors = (
        (0.5, 0.25, 0.0, 1.0)
        if trials.accuracy(plain) - trials.accuracy(ZERO_SHOT) <= _GOOD_ZERO_SHOT
        else (0.25, 0.0, 0.5)
    )
    if full.swaps and not is_forced and not any(each.link.suspect.foreign for each in treated):
        full = replace(
            full, swaps=_swaps_keep_the_class(trials, replace(full, anchor=anchors[0], penalty=_PENALTIES[0]))
        )
    is_too_few = any(each.grade == "confounded" or each.against < _TOO_FEW_AGAINST for each in treated)
    bar = _MEASURED if is_measured else _TOO_FEW if is_too_few else _UNMEASURED if treated else _UNBIASED
    tuned = _tune(trials, full, (0.0,) if all(map(is_meaningless, run.dataset.class_words)) else anchors, bar)
    if is_forced:
        return Plan(problem, refit, swaps, pseudo, trials, plain, tuned, [tuned], "You asked for every treatment.")
    if pseudo and "whole" in tuned.views:
        tuned = trials.first_unbeaten([tuned, replace(tuned, sas=True)], _MEASURED)

    untreated = replace(tuned, balance=settings.group_dro and tuned.balance, erase=False, swaps=False, sas=False)
    candidates = list(dict.fromkeys([tuned, replace(tuned, swaps=False), untreated]))
    candidates += [] if settings.is_stepped else [ZERO_SHOT, plain]
    chosen, reason = _choose(run, trials, candidates, plain, bar)
    return Plan(problem, refit, swaps, pseudo, trials, plain, chosen, candidates, reason)


def _swaps_keep_the_class(trials: Trials, recipe: Recipe) -> bool:
    """Where the class reaches beyond the object's mask, as an action does, a swap teaches a wrong label.

    Half as much of that is put up with where zero-shot leaves little to gain.
    """
    real, zero_shot = trials.accuracy(recipe), trials.accuracy(ZERO_SHOT)
    return trials.swap_accuracy(recipe) >= max(
        real - _MOST_LOST_IN_SWAPS, min(real, zero_shot) - _MOST_LOST_IN_SWAPS / 2
    )


def _tune(trials: Trials, recipe: Recipe, anchors: tuple[float, ...], bar: Bar) -> Recipe:
    """One setting at a time, each from its most cautious value."""

    # A few upweighted images are easily overfitted, so with groups the strongest penalty is the cautious one.
    penalties = sorted(_PENALTIES, reverse=True) if recipe.balance else _PENALTIES

    def with_penalty(recipe: Recipe) -> Recipe:
        return trials.first_unbeaten([replace(recipe, penalty=penalty) for penalty in penalties], bar)

    recipe = with_penalty(replace(recipe, anchor=anchors[0]))
    recipe = with_penalty(trials.first_unbeaten([replace(recipe, anchor=anchor) for anchor in anchors], bar))
    alone = replace(recipe, views=("whole",)), replace(recipe, views=("object",), anchor=0.0, sas=False)
    return trials.first_unbeaten([recipe, *alone], bar) if len(recipe.views) > 1 else recipe


def _choose(run: Experiment, trials: Trials, candidates: list[Recipe], plain: Recipe, bar: Bar) -> tuple[Recipe, str]:
    treated, chance = run.shortcuts.treated, 1 / run.images.classes
    foreign = [each.name for each in treated if each.grade == "confounded" and each.link.suspect.foreign]
    if foreign and trials.accuracy(candidates[0]) - chance >= _LEAST_SKILL_LEFT * (trials.accuracy(plain) - chance):
        return candidates[0], (
            f"“{foreign[0]}” is no part of any class, and held-out images reward a model that uses it. So the most "
            "protected candidate was saved, although it may score lower on them. Its gain is unmeasured."
        )
    return trials.first_unbeaten(candidates, bar), _REASONS[bar]


def _problem(run: Experiment) -> tuple[HeadProblem, list[Item], PseudoCategories | None, bool]:
    """On every trained image. The last is whether the groups are other than those that despur would infer."""
    settings, images, backbone = run.settings, run.images, run.encoder.backbone
    count, links = len(run.split.trained), [finding.link for finding in run.shortcuts.treated]
    labels, views = images.all_labels[:count], {"whole": images.whole[:count]}
    if images.parts and not settings.is_stepped:
        views["object"] = images.parts.object[:count]

    names = read_groups(run.out / GROUPS, run.dataset, run.split.trained)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    contexts = torch.tensor([numbers[name] for name in names])
    is_given = len(numbers) > 1 and list(map(loose, names)) != list(map(loose, run.shortcuts.contexts(labels)))
    # A flag of blur-flip says that an image is at risk, and not what it shows.
    values = [link.suspect.values for link in links] + [contexts] * (is_given and settings.groups != "blur-flip")

    shielded = {name: run.spurious.spurious[name] for name in run.shielded_classes}
    pseudo = pseudo_categories(backbone, run.dataset.class_names, find_pseudo_images(run.out / PSEUDO, shielded))
    shielding = None
    if pseudo:
        shielding = Shielding(
            pseudo.loss, run.encoder.features(pseudo.paths, WHOLE), pseudo.labels, settings.sas_weight
        )
    swaps = swap_values(images, links, list(views)) if settings.swaps else []
    problem = HeadProblem(
        views,
        labels,
        images.class_vectors,
        backbone.logit_scale,
        contexts,
        values,
        _word_directions(run),
        [swapped for _, swapped in swaps],
        shielding,
    )
    return problem, [item for items, _ in swaps for item in items], pseudo, is_given


def _word_directions(run: Experiment) -> Tensor | None:
    """Of the treated findings, and of the user's own words, even where no image was seen to have them."""
    directions = [each for finding in run.shortcuts.treated if (each := finding.link.suspect.directions) is not None]
    named = {word for finding in run.shortcuts.findings for own in finding.words.values() for word in own}
    if own := sorted({word for listed in run.spurious.spurious.values() for word in listed} - named):
        backbone = run.encoder.backbone
        directions.append(attribute_vectors(backbone, own)[: backbone.dim // 8] - backbone.encode_texts(["a photo."]))
    return torch.cat(directions) if directions else None
