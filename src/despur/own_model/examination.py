"""One model's findings: the dataset's, graded by whether this model relies on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import scipy
import torch
from torch import Tensor

from despur.grades import GRADES
from despur.own_model.error_links import findings_in_errors
from despur.own_model.reliance import Reliance, RelianceTest
from despur.own_model.runner import Runner
from despur.own_model.study import Study
from despur.shortcuts.findings import MOST_TREATED, Finding, coincide
from despur.shortcuts.links import Link

_NEARLY_AS_STRONG = 0.75
_GAIN_OF_ANOTHER_ORDER = 0.3


@dataclass(frozen=True)
class ModelFinding:
    finding: Finding  # with the grade that it has for this model
    reliance: Reliance | None
    is_from_errors: bool = False


@dataclass(frozen=True)
class Examination:
    study: Study
    logits: Tensor  # [images, classes]; NaN where the model gave no answer
    runner: Runner | None = None  # None where only its answers are known

    @cached_property
    def is_answered(self) -> Tensor:
        return ~self.logits[:, 0].isnan()

    @cached_property
    def test(self) -> RelianceTest:
        return RelianceTest(self.study, self.logits, self.runner)

    @cached_property
    def findings(self) -> list[ModelFinding]:
        """Gravest first."""
        found = self._graded(self.study.shortcuts.findings)
        if all(each.finding.grade != "harmful" or each.finding.link.suspect.verdict_only for each in found):
            in_errors = self._graded(findings_in_errors(self.study, self.logits))
            added = {each.finding.name: each for each in in_errors if each.finding.grade == "harmful"}
            found = [
                *(replace(each, is_from_errors=True) for each in added.values()),
                *(each for each in found if each.finding.name not in added),
            ]
        return sorted(found, key=lambda each: -GRADES.index(each.finding.grade))

    @cached_property
    def relied_on(self) -> list[Finding]:
        """The harmful findings to train against. The user's group column is kept for scoring."""
        harmful = (each.finding for each in self.findings if each.finding.grade == "harmful")
        return [each for each in harmful if not each.twin_of and not each.link.suspect.verdict_only][:MOST_TREATED]

    @cached_property
    def links_to_balance(self) -> list[Link]:
        """Those, and the dataset's other shortcuts: whatever is fitted on these images would pick them up."""
        links, labels = [each.link for each in self.relied_on], self.study.images.all_labels
        for each in self.study.shortcuts.treated:
            if each.grade != "linked" and not any(
                own is each.link or coincide(own, each.link, labels) for own in links
            ):
                links.append(each.link)
        return links

    @cached_property
    def order_warning(self) -> str | None:
        """A model whose outputs stand for other classes than was assumed looks far worse than it is."""
        classes, labels = self.study.images.classes, self.study.images.all_labels[self.is_answered]
        pairs = labels * classes + self.logits[self.is_answered].argmax(1)
        confusions = torch.nn.functional.normalize(pairs.bincount(minlength=classes**2).view(classes, -1).float(), p=1)
        best = confusions[scipy.optimize.linear_sum_assignment(confusions.numpy(), maximize=True)].mean()
        if not self.runner or best - confusions.diag().mean() < _GAIN_OF_ANOTHER_ORDER:
            return None
        return (
            f"The model would get {best:.0%} right, and not {confusions.diag().mean():.0%}, with its classes in "
            "another order. Check the order, and give it with --classes."
        )

    def _graded(self, findings: list[Finding]) -> list[ModelFinding]:
        """What goes along with a shortcut has a pull too, so each is tried again without the images against those."""
        tests, labels = max(len(findings), 1), self.study.images.all_labels
        measured = {each: self.test(each, tests) for each in findings}
        harmful: dict[Finding, str | None] = {}  # with its twin
        on_real = {each for each, own in measured.items() if own and own.images != "exchanged"}
        leaders: tuple[Finding, ...] = ()

        def proven() -> dict[Finding, float]:
            return {each: own.excess for each, own in measured.items() if own and own.is_proven and each not in harmful}

        harmful |= dict.fromkeys(each for each in proven() if each.link.suspect.verdict_only)
        while pulls := proven():
            # Real evidence comes first, and `findings` has the likeliest causes first.
            pulls = {each: pull for each, pull in pulls.items() if each in on_real} or pulls
            leader = next(each for each, pull in pulls.items() if pull >= _NEARLY_AS_STRONG * max(pulls.values()))
            leaders, harmful[leader] = (*leaders, leader), None
            for each in proven():
                if coincide(leader.link, each.link, labels):
                    harmful[each] = leader.name
                else:
                    measured[each] = self.test(each, tests, leaders)
        others = [each for each in findings if each not in harmful]
        grades = {each: "linked" if each.grade == "harmful" else each.grade for each in others}
        return [
            ModelFinding(replace(each, grade=grades.get(each, "harmful"), twin_of=harmful.get(each)), measured[each])
            for each in [*sorted(harmful, key=lambda each: each not in leaders), *others]
        ]
