"""A new last layer, fitted against the findings that the model relies on, if it is better than the old one.

The images may be those that the model was trained on. Its own layer then has an unfair lead over candidates that are
scored out of fold, so a candidate that beats it does so in truth, but one that does not may still be better.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import scipy
import torch
from torch import Tensor

from despur.experiment.choice import MEASURED, best_plain_probe, swaps_keep_the_class, tune
from despur.own_model.examination import Examination
from despur.own_model.exchange import Exchange
from despur.own_model.reliance import ENOUGH_AGAINST
from despur.report.verdict import quoted
from despur.shortcuts.findings import Finding
from despur.shortcuts.links import joint_contexts
from despur.shortcuts.swaps import as_swapped
from despur.training.folds import ALWAYS_TRAINED, splits
from despur.training.head_fit import ZERO_SHOT, HeadProblem, Recipe, Swapped
from despur.training.logistic import Linear
from despur.training.sampling import balanced_weights
from despur.training.trials import Bar, HeldOutRows, Trials

_OWN = ZERO_SHOT  # the user's layer stands where a run has the zero-shot classifier
_CLEARLY, _LITTLE_COST = Bar(1.0, 0.01), Bar(0.0, 0.02)
_NO_ROOM_LEFT = 0.97  # a layer that gets this much right cannot be beaten, whatever it does on new images
_LEAST_SKILL_LEFT = 0.4  # of the user's layer's accuracy above chance
_MOST_SWAPS = 256
# A probe is also fitted on a quarter of the images. The user may have had 4³ times as many as there are here.
_PARTS, _MOST_MULTIPLICATIONS, _LEVEL = 4, 3, 0.01


@dataclass(frozen=True)
class Refit:
    layer: Linear | None  # None if no candidate is better
    reason: str
    candidates: Sequence[tuple[str, float, bool]] = ()  # what each is, its held-out score, and whether it was chosen


class LayerTrials(Trials):
    """Trials in which the user's own layer takes part, bias and all."""

    def __init__(self, problem: HeadProblem, own: Linear, folds: Tensor, counted: Tensor) -> None:
        super().__init__(problem, folds, problem.contexts, counted)
        self.own, self.folds = own, folds

    def logits(self, recipe: Recipe) -> Tensor:
        return self.own(self.problem.views["whole"][self.rows]) if recipe == _OWN else super().logits(recipe)

    def beats(self, recipe: Recipe, rival: Recipe, bar: Bar = _CLEARLY) -> bool:
        return self.first_unbeaten([rival, recipe], bar) == recipe

    def layer(self, recipe: Recipe) -> Linear:
        head = self.problem.solve(torch.arange(len(self.problem.labels)), recipe)
        return Linear(head.weights["whole"], head.bias)


def refit(examination: Examination, features: Tensor, own: Linear, is_unseen: bool) -> Refit:
    """`features` are of all the study's images. `is_unseen` says that the model was trained on none of them."""
    images, treated, links = examination.study.images, examination.relied_on, examination.links_to_balance
    count, contexts = len(images.labels), joint_contexts(links, images.all_labels)[0]
    problem = HeadProblem(
        {"whole": features[:count]},
        images.labels,
        own.weight,
        1.0,
        contexts[:count],
        [link.suspect.values for link in links],
        swapped=_swapped(examination),
    )
    trials = LayerTrials(problem, own, images.folds, images.is_independent)
    if not len(trials.rows):
        return Refit(None, "there are too few images to hold any out, and so to tell whether a new layer is better.")
    full = Recipe(balance=True, erase=True, swaps=bool(problem.swapped))
    if full.swaps and not all(link.suspect.foreign for link in links if link.suspect.lies_in):
        full = replace(full, swaps=swaps_keep_the_class(trials, full))
    # A new layer forgets what the old one learned by heart. A corrected one keeps what it knows from other images.
    new, corrected = (tune(trials, full, (anchor,), MEASURED) for anchor in (0.0, 1.0))
    recipes = {new: "A new layer", corrected: "Your layer, corrected", _OWN: "Your layer"}

    if validation := _validation_rows(examination, contexts, treated):
        chosen, scores = _choose_on_validation(trials, validation, features, list(recipes))
        reason = f"On the validation images, {_change(scores[_OWN], scores[chosen])}"
    else:
        confounded = [each.link for each in examination.study.shortcuts.findings if each.grade == "confounded"]
        is_too_few = any(each.against < ENOUGH_AGAINST or each.link in confounded for each in treated)
        scores = {recipe: trials.accuracy(recipe) for recipe in recipes}
        chosen, reason = _choose_out_of_fold(trials, treated, is_too_few, new, corrected, is_unseen)
    if chosen != _OWN and not _keeps_skill(trials, chosen):
        chosen = _OWN
    candidates = [(what, scores[recipe], recipe == chosen) for recipe, what in recipes.items()]
    if chosen != _OWN:
        return Refit(trials.layer(chosen), reason, candidates)
    return Refit(
        None,
        f"no last layer that was fitted against {quoted([each.name for each in treated])} did clearly better than "
        "yours on held-out images. Retrain the whole model with the weights, or add images that go against it.",
        candidates,
    )


def _swapped(examination: Examination) -> list[Swapped]:
    images, runner = examination.study.images, examination.runner
    assert runner is not None
    exchanges = (Exchange(images, runner, link, _MOST_SWAPS) for link in examination.links_to_balance)
    return [as_swapped(each.link, each.pairs, {"whole": each.exchanged.features}) for each in exchanges if each.pairs]


def _validation_rows(examination: Examination, contexts: Tensor, treated: Sequence[Finding]) -> HeldOutRows | None:
    """If the data has a validation split, in which enough images go against the findings."""
    study, labels = examination.study, examination.study.images.all_labels
    rows = study.independent(study.is_in(study.dataset.val) & study.is_unseen)
    if min(int(each.link.against(labels)[rows].sum()) for each in treated) < ENOUGH_AGAINST:
        return None
    return HeldOutRows(labels, torch.full_like(labels, ALWAYS_TRAINED).index_fill(0, rows, 0), contexts)


def _choose_on_validation(
    trials: LayerTrials, held: HeldOutRows, features: Tensor, recipes: list[Recipe]
) -> tuple[Recipe, dict[Recipe, float]]:
    layers = {recipe: trials.own if recipe == _OWN else trials.layer(recipe) for recipe in recipes}
    correct = {recipe: (layer.predict(features[held.rows]) == held.labels).float() for recipe, layer in layers.items()}
    scores = {recipe: float(each @ held.weights) for recipe, each in correct.items()}
    best = max(scores, key=scores.__getitem__)
    lead = held.difference(correct[best] - correct[_OWN])
    return best if lead.size > _CLEARLY.errors * lead.error + _CLEARLY.margin else _OWN, scores


def _choose_out_of_fold(
    trials: LayerTrials, treated: Sequence[Finding], is_too_few: bool, new: Recipe, corrected: Recipe, is_unseen: bool
) -> tuple[Recipe, str]:
    own, candidates = trials.accuracy(_OWN), [new, corrected]
    better = [each for each in candidates if trials.beats(each, _OWN)]
    if better and (is_unseen or new in better):
        chosen = max(better, key=trials.accuracy) if is_unseen else new
        return chosen, f"On held-out images, {_change(own, trials.accuracy(chosen))}"
    if not is_unseen and trials.beats(new, plain := best_plain_probe(trials)) and knows_by_heart(trials, plain):
        return new, (
            "Your layer has learned these images by heart, so a plain refit stood in for it. On held-out images, "
            + _change(trials.accuracy(plain), trials.accuracy(new))
        )
    if better:
        caution = "If the model was trained on these images, both will be lower on new ones."
        return corrected, f"On held-out images, {_change(own, trials.accuracy(corrected))} {caution}"

    unmeasured = "The gain on real images is unmeasured: check it on some that go against the findings."
    cheap = [each for each in candidates if not trials.beats(_OWN, each, _LITTLE_COST)]
    if cheap and own >= _NO_ROOM_LEFT and not is_unseen and not is_too_few:
        return cheap[0], (
            f"Your layer makes next to no errors on these images, and the new one gets "
            f"{trials.accuracy(cheap[0]):.1%} right on held-out ones without the findings' help. {unmeasured}"
        )
    if new.swaps and (is_too_few or (own >= _NO_ROOM_LEFT and not is_unseen)):
        # Exchanged images stand in for the real ones that are lacking. A real cost needs what is no part of a class.
        before = _own_swap_accuracy(trials)
        for each in candidates if any(each.link.suspect.foreign for each in treated) else cheap:
            if (after := trials.swap_accuracy(each)) - before > own - trials.accuracy(each) + _LITTLE_COST.margin:
                return each, (
                    f"On exchanged images accuracy goes from {before:.1%} to {after:.1%}, and on real held-out ones "
                    f"from {own:.1%} to {trials.accuracy(each):.1%}. {unmeasured}"
                )
    return _OWN, ""


def knows_by_heart(trials: LayerTrials, plain: Recipe) -> bool:
    """Whether the user's layer is further ahead of a plain refit than far more images, and other ones, could put it."""
    problem, wrong = trials.problem, 1 - trials.correct(plain)
    wrong_with_fewer = torch.zeros(len(problem.labels))
    for trained, held in splits(trials.folds):
        by_class = trained[problem.labels[trained].argsort(stable=True)]
        for start in range(min(_PARTS, len(by_class))):
            answers = problem.solve(by_class[start::_PARTS], plain)(problem.views, held).argmax(1)
            wrong_with_fewer[held] += (answers != problem.labels[held]) / _PARTS
    growth = wrong_with_fewer[trials.rows] - wrong
    most_growth = float(growth.mean().clamp(min=0) + growth.std(correction=0) / len(growth) ** 0.5)
    # Errors fall by at most the same factor each time that the images are multiplied.
    rate = float(wrong.mean())
    least_rate = rate * (rate / max(rate + most_growth, 1e-9)) ** _MOST_MULTIPLICATIONS
    return bool(scipy.stats.binom.cdf(int((1 - trials.correct(_OWN)).sum()), len(wrong), least_rate) < _LEVEL)


def _keeps_skill(trials: LayerTrials, recipe: Recipe) -> bool:
    """Where the features hold nothing but the shortcut, a layer that only guesses gains too."""
    even, chance = balanced_weights(trials.labels).float() / len(trials.labels.unique()), 1 / len(trials.own.bias)
    least = chance + _LEAST_SKILL_LEFT * (float(trials.correct(_OWN) @ even) - chance)
    return min(float(trials.correct(recipe) @ even), trials.accuracy(recipe)) >= least


def _own_swap_accuracy(trials: LayerTrials) -> float:
    problem = trials.problem
    correct = [trials.own.predict(each.views["whole"]) == problem.labels[each.sources] for each in problem.swapped]
    return float(torch.cat(correct).float().mean())


def _change(before: float, after: float) -> str:
    return (
        f"accuracy goes from {before:.1%} to {after:.1%}, counting those that go against a finding as much as those "
        "that go with it."
    )
