"""Choosing a head: candidates compete on real held-out training images, the most protected first."""

from collections.abc import Sequence
from dataclasses import replace

from despur.shortcuts.findings import Finding
from despur.training.head_fit import ZERO_SHOT, Recipe
from despur.training.trials import Bar, Trials

_PENALTIES = (0.1, 0.3, 1.0, 0.03, 0.01)
_PLAIN_PENALTIES = (1.0, 0.1, 0.01, 0.001)
# Held-out images share any bias, and favour a model that uses it. The less they can show, the higher the bar for
# giving up protection.
_UNBIASED, MEASURED, _UNMEASURED, _TOO_FEW = Bar(0.5), Bar(1.0), Bar(0.5, 0.01), Bar(2.0, 0.01)
_REASONS = {
    _UNBIASED: "No candidate did clearly better on held-out training images.",
    MEASURED: "No candidate did clearly better on held-out training images, counting those that go against a "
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


def bar_for(treated: Sequence[Finding], is_measured: bool) -> Bar:
    """`is_measured` says that held-out images can show the gain of protection."""
    is_too_few = any(each.grade == "confounded" or each.against < _TOO_FEW_AGAINST for each in treated)
    return MEASURED if is_measured else _TOO_FEW if is_too_few else _UNMEASURED if treated else _UNBIASED


def best_plain_probe(trials: Trials) -> Recipe:
    recipes = (Recipe(penalty=penalty, even_classes=False) for penalty in _PLAIN_PENALTIES)
    return max(recipes, key=lambda recipe: float(trials.correct(recipe).sum()))


def anchors_for(trials: Trials, plain: Recipe) -> tuple[float, ...]:
    """The shares of zero-shot to try, the most cautious first."""
    is_good = trials.accuracy(plain) - trials.accuracy(ZERO_SHOT) <= _GOOD_ZERO_SHOT
    return (0.5, 0.25, 0.0, 1.0) if is_good else (0.25, 0.0, 0.5)


def swaps_keep_the_class(trials: Trials, recipe: Recipe) -> bool:
    """Where the class reaches beyond the object's mask, as an action does, a swap teaches a wrong label.

    Half as much of that is put up with where zero-shot leaves little to gain.
    """
    recipe = replace(recipe, penalty=_PENALTIES[0])
    real, zero_shot = trials.accuracy(recipe), trials.accuracy(ZERO_SHOT)
    return trials.swap_accuracy(recipe) >= max(
        real - _MOST_LOST_IN_SWAPS, min(real, zero_shot) - _MOST_LOST_IN_SWAPS / 2
    )


def tune(trials: Trials, recipe: Recipe, anchors: tuple[float, ...], bar: Bar) -> Recipe:
    """One setting at a time, each from its most cautious value."""

    # A few upweighted images are easily overfitted, so with groups the strongest penalty is the cautious one.
    penalties = sorted(_PENALTIES, reverse=True) if recipe.balance else _PENALTIES

    def with_penalty(recipe: Recipe) -> Recipe:
        return trials.first_unbeaten([replace(recipe, penalty=penalty) for penalty in penalties], bar)

    recipe = with_penalty(replace(recipe, anchor=anchors[0]))
    recipe = with_penalty(trials.first_unbeaten([replace(recipe, anchor=anchor) for anchor in anchors], bar))
    alone = replace(recipe, views=("whole",)), replace(recipe, views=("object",), anchor=0.0, sas=False)
    return trials.first_unbeaten([recipe, *alone], bar) if len(recipe.views) > 1 else recipe


def choose(
    trials: Trials, treated: Sequence[Finding], candidates: list[Recipe], plain: Recipe, bar: Bar
) -> tuple[Recipe, str]:
    """With the reason, in words."""
    chance = 1 / len(trials.problem.zero_shot)
    foreign = [each.name for each in treated if each.grade == "confounded" and each.link.suspect.foreign]
    if foreign and trials.accuracy(candidates[0]) - chance >= _LEAST_SKILL_LEFT * (trials.accuracy(plain) - chance):
        return candidates[0], (
            f"“{foreign[0]}” is no part of any class, and held-out images reward a model that uses it. So the most "
            "protected candidate was saved, although it may score lower on them. Its gain is unmeasured."
        )
    return trials.first_unbeaten(candidates, bar), _REASONS[bar]
