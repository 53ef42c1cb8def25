"""Whether one model relies on a suspect: with the class held equal, does its lead fall where the suspect changes?

An image's *margin* is the logit of its class less the highest other. A suspect's *pull* is the share of the usual
margin that is lost on images that go against it. It shows on training images too, where no answer is wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import scipy
import torch
from torch import Tensor

from despur.evaluation.accuracy import Accuracy
from despur.own_model.exchange import Exchange
from despur.own_model.runner import Runner
from despur.own_model.study import Study
from despur.rows import Rows, first_rows
from despur.shortcuts.findings import Finding
from despur.shortcuts.images import Images
from despur.shortcuts.links import LEVEL, Link, joint_contexts
from despur.shortcuts.suspect import UNKNOWN
from despur.training.folds import UNUSED
from despur.training.head_fit import ZERO_SHOT, Recipe
from despur.training.trials import Trials

ENOUGH_AGAINST = 10
# Beyond what a reference probe loses. Bare answers, and images that a model has learned by heart, understate the pull.
_LEAST_PULL, _LEAST_UNDERSTATED_PULL, _BY_HEART = 1 / 3, 0.25, 0.85
# For what may be part of the class. A weaker model loses more than the reference on images that are simply hard.
_TIMES_EXCUSED_IN_DOUBT = 3.0
_MOST_EXCUSED = 0.3
_LEAST_AGAINST = 3
_TREATED, _PLAIN = Recipe(penalty=1.0, balance=True, erase=True), Recipe(penalty=0.1)


@dataclass(frozen=True)
class Reliance:
    images: str  # on which it was measured: unseen, training or exchanged
    pull: float
    error: float  # the pull's standard error
    going_with: Accuracy
    going_against: Accuracy
    excused: float = 0.0  # the reference's pull: so much is down to the images
    is_proven: bool = False

    @property
    def excess(self) -> float:
        return self.pull - self.excused

    @property
    def p_value(self) -> float:
        return float(scipy.stats.norm.sf(self.excess / max(self.error, 1e-9)))

    def as_json(self) -> dict[str, object]:
        return {
            "images": self.images,
            "pull": self.pull,
            "reference_pull": self.excused,
            "p_value": self.p_value,
            "with": self.going_with.as_json(),
            "against": self.going_against.as_json(),
        }


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)


def measure_pull(margins: Tensor, labels: Tensor, is_against: Tensor, images: str = "") -> Reliance | None:
    """None where too few images go against, or where the model has no lead to lose."""
    classes = int(labels.max()) + 1 if len(labels) else 0
    groups = 2 * labels + is_against
    counts = groups.bincount(minlength=2 * classes).view(-1, 2)
    means = groups.bincount(margins.double(), 2 * classes).view(-1, 2) / counts.clamp(min=1)
    has_both = counts.all(1)
    if counts[has_both, 1].sum() < _LEAST_AGAINST:
        return None
    # Over every class, so that a model's leaning to one of them cancels.
    if (usual := float(means[counts[:, 0] > 0, 0].mean())) <= 0:
        return None
    squares = (margins - means.flatten()[groups]).square()
    spread = max(float(squares[side].mean()) for side in (is_against, ~is_against))
    shares = torch.nn.functional.normalize((counts[has_both, 1] / (counts[has_both, 1] + ENOUGH_AGAINST)), p=1, dim=0)
    loss = float((shares * (means[has_both, 0] - means[has_both, 1])).sum())
    error = float((shares.square() * spread * (1 / counts[has_both]).sum(1)).sum().sqrt())
    sides = (margins[side & has_both[labels]] > 0 for side in (~is_against, is_against))
    going_with, going_against = (Accuracy(int(each.sum()), len(each)) for each in sides)
    return Reliance(images, loss / usual, error / usual, going_with, going_against)


class RelianceTest:
    """`logits` [images, classes] are NaN where the model gave no answer. Without `runner`, they are bare answers."""

    def __init__(self, study: Study, logits: Tensor, runner: Runner | None) -> None:
        self._study, self._runner, self._is_answered = study, runner, ~logits[:, 0].isnan()
        self._margins = margins_of(logits.nan_to_num(), study.images.all_labels)
        self._reference = cache(partial(_reference_margins, study.images))
        self.exchange: Callable[[Link], Exchange | None] = cache(
            lambda link: Exchange(study.images, runner, link) if runner else None
        )

    def __call__(self, finding: Finding, tests: int, beside: tuple[Finding, ...] = ()) -> Reliance | None:
        """`tests` is how many findings are tried. Images that go against those `beside` it are left out."""
        labels, study, level = self._study.images.all_labels, self._study, LEVEL / (2 * tests)
        is_known = self._is_answered & (finding.link.suspect.values != UNKNOWN)
        for other in beside:
            is_known &= ~other.link.against(labels)
        unseen = self._on_real(finding, is_known & study.is_unseen, "unseen", level)
        if unseen and (unseen.is_proven or unseen.going_against.count >= 3 * ENOUGH_AGAINST):
            return unseen
        real = self._on_real(finding, is_known & study.is_training, "training", level) or unseen
        # An exchange changes whatever goes along with the suspect too, so it cannot tell it from those beside it.
        if beside or (real and real.is_proven):
            return real
        # Made-up images never overrule real ones. They decide where those are lacking, or were learned by heart.
        is_lacking = real is None or finding.grade == "confounded"
        if real and not is_lacking and (real.going_against.value < _BY_HEART or real.pull < 2 * real.error):
            return real
        exchanged = self._on_exchanged(finding, level)
        return exchanged if exchanged and (exchanged.is_proven or is_lacking) else real

    def _on_real(self, finding: Finding, chosen: Tensor, name: str, level: float) -> Reliance | None:
        rows, labels = self._study.independent(chosen), self._study.images.all_labels
        is_against, suspect = finding.link.against(labels), finding.link.suspect
        found = measure_pull(self._margins[rows], labels[rows], is_against[rows], name)
        if not found or found.pull < _LEAST_UNDERSTATED_PULL:
            return found
        # Images against what may be the class itself are hard for any model, and a plain probe shows how hard.
        is_in_doubt = not (finding.grade == "harmful" or suspect.exact or suspect.foreign)
        margins = self._reference(finding, _PLAIN if is_in_doubt else _TREATED)
        rows = rows[~margins[rows].isnan()]
        reference = measure_pull(margins[rows], labels[rows], is_against[rows])
        excused = max(reference.pull, 0.0) if reference else float(is_in_doubt)
        found = replace(found, excused=excused if is_in_doubt else min(excused, _MOST_EXCUSED))
        is_understated = not self._runner or (name == "training" and found.going_against.value >= _BY_HEART)
        least = _LEAST_UNDERSTATED_PULL if is_understated else _LEAST_PULL
        if is_in_doubt:
            least = _LEAST_PULL + (_TIMES_EXCUSED_IN_DOUBT - 1) * excused
        return replace(found, is_proven=found.excess >= least and found.p_value <= level)

    def _on_exchanged(self, finding: Finding, level: float) -> Reliance | None:
        suspect, exchange = finding.link.suspect, self.exchange(finding.link)
        if not exchange or not exchange.pairs or (finding.grade == "linked" and not suspect.foreign):
            return None
        images = self._study.images
        labels = images.labels[exchange.rows].repeat(2)
        is_against = torch.arange(len(labels)) >= len(exchange.rows)

        def pull_of(*logits: Tensor) -> Reliance | None:
            return measure_pull(margins_of(torch.cat(logits), labels), labels, is_against, "exchanged")

        found = pull_of(exchange.controls.logits, exchange.exchanged.logits)
        if not found or found.pull < _LEAST_PULL:
            return found
        # An exchange may take part of the class with it. Then it misleads every model, and proves nothing.
        if suspect.lies_in == "surroundings" and images.parts:
            excused = _TIMES_EXCUSED_IN_DOUBT * _skill_lost_on_objects(images, images.parts.object)
        else:
            views = [{"whole": each} for each in (images.whole[exchange.rows], images.encoder.rows(exchange.items)[:])]
            problem = images.whole_problem(joint_contexts([finding.link], images.labels)[0], [suspect.values])
            heads = (problem.solve((images.folds != UNUSED).nonzero()[:, 0], each) for each in (ZERO_SHOT, _TREATED))
            references = filter(None, (pull_of(*map(head, views)) for head in heads))
            excused = min((each.pull for each in references if each.going_with.low > 1 / images.classes), default=1.0)
        is_mark = suspect.foreign and suspect.lies_in == "rim"
        found = replace(found, excused=max(min(excused, _MOST_EXCUSED) if is_mark else excused, 0.0))
        is_telling = found.excused <= _MOST_EXCUSED
        return replace(found, is_proven=is_telling and found.excess >= _LEAST_PULL and found.p_value <= level)


def _reference_margins(images: Images, finding: Finding, recipe: Recipe) -> Tensor:
    """[images]: the margins of a probe on despur's backbone that has not seen them, or NaN."""
    link = finding.link
    problem = images.whole_problem(joint_contexts([link], images.labels)[0], [link.suspect.values])
    trials, count = Trials(problem, images.folds, images.labels), len(images.labels)
    margins = torch.full((len(images.paths),), torch.nan)
    margins[trials.rows] = margins_of(trials.logits(recipe), trials.labels)
    if images.others:
        head = problem.solve((images.folds != UNUSED).nonzero()[:, 0], recipe)
        margins[count:] = margins_of(head({"whole": images.whole[count:]}), images.all_labels[count:])
    return margins


def _skill_lost_on_objects(images: Images, objects: Rows) -> float:
    """Of a probe's held-out accuracy above chance, the share that is lost when it sees only the object."""
    whole = images.whole_problem()
    problems = (
        whole,
        replace(
            whole, views={"whole": first_rows(objects, len(images.labels))}, zero_shot=0 * objects[: images.classes]
        ),
    )
    usual, alone = (
        Trials(each, images.folds, images.labels).accuracy(_PLAIN) - 1 / images.classes for each in problems
    )
    return 1 - alone / usual if usual > 0 else 1.0
