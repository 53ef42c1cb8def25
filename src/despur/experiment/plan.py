"""Which treatments a model gets, and the plain probe that it is compared with."""

from dataclasses import dataclass, replace

from despur.experiment.choice import (
    MEASURED,
    anchors_for,
    bar_for,
    best_plain_probe,
    choose,
    swaps_keep_the_class,
    tune,
)
from despur.experiment.treatments import Treatments
from despur.names import is_meaningless
from despur.training.head_fit import ZERO_SHOT, Recipe
from despur.training.trials import Trials


@dataclass(frozen=True)
class Plan:
    trials: Trials
    plain: Recipe
    shielded: Recipe
    compared: list[Recipe]
    reason: str


def make_plan(treatments: Treatments) -> Plan:
    experiment = treatments.experiment
    settings, images, treated = experiment.settings, experiment.images, experiment.shortcuts.treated
    problem = treatments.problem(len(images.labels))
    # Images against a link that did no measured harm are mostly just hard ones, and would steer the choice by noise.
    is_measured = treatments.are_groups_given or any(finding.grade == "harmful" for finding in treated)
    trials = Trials(problem, images.folds, problem.contexts if is_measured else images.labels, images.is_independent)
    plain = best_plain_probe(trials)
    if settings.intervention == "exact":
        return Plan(trials, plain, treatments.exact_recipe(), [], "You asked for exactly this.")

    is_forced = settings.intervention == "full"
    full = Recipe(
        tuple(problem.views),
        balance=(settings.balance or settings.group_dro) and (is_measured or is_forced),
        erase=settings.erase and problem.can_erase and treatments.allows("erase"),
        swaps=bool(problem.swapped),
        sas=is_forced and problem.pseudo is not None,
    )
    anchors, bar = anchors_for(trials, plain), bar_for(treated, is_measured)
    if full.swaps and not is_forced and not any(each.link.suspect.foreign for each in treated):
        full = replace(full, swaps=swaps_keep_the_class(trials, replace(full, anchor=anchors[0])))
    tuned = tune(trials, full, (0.0,) if all(map(is_meaningless, experiment.dataset.class_words)) else anchors, bar)
    if is_forced:
        return Plan(trials, plain, tuned, [tuned], "You asked for every treatment.")
    if problem.pseudo and "whole" in tuned.views:
        tuned = trials.first_unbeaten([tuned, replace(tuned, sas=True)], MEASURED)

    untreated = replace(tuned, balance=settings.group_dro and tuned.balance, erase=False, swaps=False, sas=False)
    candidates = list(dict.fromkeys([tuned, replace(tuned, swaps=False), untreated]))
    candidates += [] if settings.is_stepped else [ZERO_SHOT, plain]
    chosen, reason = choose(trials, treated, candidates, plain, bar)
    return Plan(trials, plain, chosen, candidates, reason)
