"""Links with their grades, and which of them a model is trained against."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import scipy
import torch
from torch import Tensor

from despur.grades import GRADES
from despur.shortcuts.harm import Harm, HarmTest
from despur.shortcuts.images import Images
from despur.shortcuts.links import LEVEL, Link

# To be confounded, a link is this strong, and at most this share of its classes' images goes against it.
_NEARLY_ALONE, _TOO_FEW_SHARE = 0.8, 0.1
# Inferred counter-examples may all be the suspect's own errors. Given ones count, if there are this many a class.
_ENOUGH_GIVEN = 30
_MOST_TESTED, MOST_TREATED = 8, 3


@dataclass(frozen=True, eq=False)
class Finding:
    link: Link
    grade: str
    against: int  # independent training images
    harm: Harm | None  # None for one of the weaker links, which are not tested
    twin_of: str | None  # a harmful finding that sets much the same images apart, and whose harm it shares

    @property
    def name(self) -> str:
        return self.link.suspect.name

    @cached_property
    def words(self) -> dict[int, list[str]]:
        """By class, the strongest first. A class that merely lacks something has none."""
        link, words = self.link, dict[int, list[str]]()
        cells = sorted(link.cells.nonzero().tolist(), key=lambda cell: (-link.effects[cell[0]], -link.shares[*cell]))
        for label, value in cells:
            words[label] = list(dict.fromkeys([*words.get(label, ()), *(link.suspect.words_for(value) or ())]))
        return {label: own for label, own in words.items() if own}


def grade_links(links: Sequence[Link], images: Images, test: HarmTest) -> list[Finding]:
    """Gravest first."""
    links = sorted(links, key=_weight, reverse=True)
    harms, harmful = _measure(links, test)
    leaders: dict[Link, Link] = {}
    for link in sorted(harmful, key=lambda link: harms[link].gain, reverse=True):
        if link not in leaders:
            # A green lawn is also a green tint. Of such twins, the likeliest cause among those that do harm leads.
            twins = [
                each for each in links if each is link or (each not in leaders and coincide(link, each, images.labels))
            ]
            leader = next(each for each in twins if each in harms and harms[each].gain >= harms[link].gain / 2)
            leaders |= dict.fromkeys(twins, leader)
            harms |= dict.fromkeys(twins, harms[link])
    findings = []
    for link in links:
        against = int(link.counts[link.unusual].sum())
        is_testable = link.suspect.exact and against >= _ENOUGH_GIVEN * link.classes.sum()
        is_pure = against <= _TOO_FEW_SHARE * link.counts[link.classes].sum() and link.strength >= _NEARLY_ALONE
        grade = "harmful" if link in leaders else "confounded" if is_pure and not is_testable else "linked"
        twin_of = None if leaders.get(link, link) is link else leaders[link].suspect.name
        findings.append(Finding(link, grade, against, harms.get(link), twin_of))
    return gravest_first(findings)


def gravest_first(findings: Sequence[Finding]) -> list[Finding]:
    def gravity(finding: Finding) -> tuple[object, ...]:
        gain = finding.harm.gain if finding.harm and finding.grade == "harmful" else 0
        return GRADES.index(finding.grade), not finding.twin_of, gain, _weight(finding.link)

    return sorted(findings, key=gravity, reverse=True)


def to_train_against(findings: Sequence[Finding], test: HarmTest) -> list[Finding]:
    """Harmful findings that each add to those before them, and confounded ones. Failing both, the clearest links."""
    harmful: list[Finding] = []
    for finding in (finding for finding in findings if finding.grade == "harmful"):
        if len(harmful) < MOST_TREATED and not (harmful and finding.twin_of):
            added = test(finding.link, [each.link for each in harmful])
            if not harmful or _is_harm(added, added.counted_p_value):
                harmful.append(finding)
    confounded = [finding for finding in findings if finding.grade == "confounded"]
    confounded.sort(key=lambda finding: not finding.link.suspect.is_visible)  # nothing can be done about a file's size
    marks = [
        each
        for each in findings
        if each.grade == "linked" and each.link.suspect.foreign and each.link.strength >= _NEARLY_ALONE
    ]
    return [*harmful, *confounded[:MOST_TREATED]] or list(dict.fromkeys([*findings[:1], *marks]))[:MOST_TREATED]


def _measure(links: list[Link], test: HarmTest) -> tuple[dict[Link, Harm], list[Link]]:
    """The harm of the weightiest links, and those among them whose harm is beyond chance."""
    # A strong link in a few of many classes is as much worth testing as a broad one.
    tested = links[:_MOST_TESTED] + sorted(links[_MOST_TESTED:], key=lambda link: -link.strength)[: _MOST_TESTED // 2]
    harms = {link: test(link) for link in tested}
    adjusted = scipy.stats.false_discovery_control([each.counted_p_value for each in harms.values()]) if harms else ()
    harmful = [link for link, p_value in zip(tested, adjusted, strict=True) if _is_harm(harms[link], p_value)]
    if harmful:
        # A model that is denied one shortcut falls back on the next, which may show its harm only then.
        worst = max(harmful, key=lambda link: harms[link].gain)
        for link in [link for link in tested if link not in harmful and harms[link].gain > 0][:MOST_TREATED]:
            if _is_harm(added := test(link, [worst]), added.counted_p_value * len(tested)):
                harms[link] = added
                harmful.append(link)
    return harms, harmful


def _is_harm(harm: Harm, p_value: float) -> bool:
    return p_value <= LEVEL and harm.is_large


def coincide(link: Link, other: Link, labels: Tensor) -> bool:
    """Whether they sort the classes alike, are about as strong, and mostly the same images go against both."""
    alike = [(usual := each.counts.argmax(1))[:, None] == usual for each in (link, other)]
    against = link.against(labels), other.against(labels)
    is_shared = (against[0] & against[1]).sum() > 0.7 * min(against[0].sum(), against[1].sum())
    return torch.equal(*alike) and abs(link.strength - other.strength) <= 0.2 and bool(is_shared)


def _weight(link: Link) -> tuple[float, bool, bool, float]:
    """Of links that are nearly as strong, a named scene is the likeliest cause, and then what is no part of a class."""
    suspect, effect = link.suspect, float(link.effects.clamp(max=1).mean())
    is_scene = suspect.lies_in == "surroundings" and any(suspect.words or ())
    return round(effect, 1) or effect, is_scene, suspect.foreign or suspect.exact, effect
