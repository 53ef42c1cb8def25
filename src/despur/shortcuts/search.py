"""From images to findings: every source's suspects, through the one test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from despur.errors import DespurError
from despur.names import loose
from despur.shortcuts.attributes.spurious import Attributes
from despur.shortcuts.findings import Finding, grade_links, gravest_first, to_train_against
from despur.shortcuts.harm import HarmTest
from despur.shortcuts.images import Images
from despur.shortcuts.links import Link, beside_the_class, find_links, joint_contexts, really_seen
from despur.shortcuts.sources.registry import SOURCES as SOURCES
from despur.shortcuts.sources.registry import registered_suspects
from despur.shortcuts.sources.things import ATTRIBUTES, attribute_suspects, things
from despur.shortcuts.sources.typed import YOUR_WORDS, typed_suspects
from despur.shortcuts.suspect import Suspect, Unchecked
from despur.terminal import say

_MOST_WORDS = 5


@dataclass(frozen=True)
class Requests:
    core: Attributes = field(default_factory=dict)
    noncore: Attributes = field(default_factory=dict)
    suspects: Sequence[str] = ()  # the user's words, or a built-in suspect that they say is no part of the class
    ignored: Sequence[str] = ()
    others: Sequence[Suspect] = ()


@dataclass(frozen=True)
class Shortcuts:
    findings: list[Finding]  # gravest first
    treated: list[Finding]  # those to train against
    checked: list[str]
    not_checked: dict[str, str]  # with the reasons
    part_of_class: list[str]  # suspects that go with a class, but are part of it or restate it
    test: HarmTest
    gathered: list[Suspect | Unchecked]  # with `test`, it spares a second search the work of the first

    def contexts(self, labels: Tensor) -> list[str]:
        """Of the first `len(labels)` images, under the treated findings."""
        contexts, names = joint_contexts([finding.link for finding in self.treated], labels)
        return [names[context] for context in contexts.tolist()]

    def spurious(self, class_names: Sequence[str]) -> Attributes:
        """The words that name what is trained against."""
        named = [finding.words for finding in self.treated if finding.link.suspect.is_visible]
        listed = ([word for words in named for word in words.get(label, ())] for label in range(len(class_names)))
        return {name: list(dict.fromkeys(own))[:_MOST_WORDS] for name, own in zip(class_names, listed, strict=True)}


def find_shortcuts(images: Images, requests: Requests) -> Shortcuts:
    return _test_all(_gather(images, requests), images, requests, HarmTest(images))


def with_edits(found: Shortcuts, images: Images, requests: Requests, spurious: Attributes) -> Shortcuts:
    """Words that the user added become suspects. A finding whose words they removed is reported, but left alone."""
    before, listed = found.spurious(images.dataset.class_names), {word for own in spurious.values() for word in own}
    if before == spurious:
        return found
    known = {word for finding in found.findings for own in finding.words.values() for word in own}
    if added := sorted(listed - known):
        gathered = [*found.gathered, *things(images, added, YOUR_WORDS, is_asked=True)]
        found = _test_all(gathered, images, requests, found.test)

    def is_wanted(finding: Finding) -> bool:
        suspect, words = finding.link.suspect, {word for own in finding.words.values() for word in own}
        return not suspect.verdict_only and bool(words & listed or not (words and suspect.is_visible))

    return replace(found, treated=to_train_against(list(filter(is_wanted, found.findings)), found.test))


def _test_all(gathered: list[Suspect | Unchecked], images: Images, requests: Requests, test: HarmTest) -> Shortcuts:
    found = list(_without_ignored([*gathered, *_new_attributes(images, requests, gathered)], requests.ignored))
    suspects, part_of_class = [each for each in found if isinstance(each, Suspect)], list[str]()
    say(f"Testing {len(suspects):,} suspects")

    def grade(tried: list[Suspect]) -> list[Finding]:
        links, every = [], images.with_unseen
        for link in find_links(tried, every.labels, every.is_independent.nonzero()[:, 0], images.classes):
            beside = beside_the_class(link, every.all_labels)
            if beside and (seen := really_seen(beside)):
                links.append(seen)
            elif beside is not link:
                part_of_class.append(link.suspect.name)
        return grade_links([link for link in links if not _restyles_the_same(link, links)], images, test)

    # The group column is tested by itself, so that it has no say in what the model is trained against.
    findings, of_groups = (
        grade([each for each in suspects if not each.verdict_only]),
        grade([each for each in suspects if each.verdict_only]),
    )
    checked = list(dict.fromkeys(each.name for each in suspects))
    not_checked = {each.name: each.why for each in found if isinstance(each, Unchecked) and each.name not in checked}
    treated = to_train_against(findings, test)
    return Shortcuts(gravest_first(findings + of_groups), treated, checked, not_checked, part_of_class, test, gathered)


def _restyles_the_same(link: Link, links: list[Link]) -> bool:
    """A grey image scores high on "negative image" and "film grain" too. Only the strongest such word is kept."""
    is_styling = link.suspect.source == ATTRIBUTES and link.suspect.lies_in == "style"
    stronger = (each for each in links if each.strength > link.strength and each.suspect.lies_in == "style")
    return is_styling and any(
        each.suspect.foreign and not (link.named_classes & ~each.named_classes).any() for each in stronger
    )


def _gather(images: Images, requests: Requests) -> list[Suspect | Unchecked]:
    found = [*registered_suspects(images), *requests.others]
    asked = {loose(text): text for text in requests.suspects}
    built_in = {loose(each.name) for each in found if isinstance(each, Suspect)}
    found = [
        replace(each, inherent=False) if isinstance(each, Suspect) and loose(each.name) in asked else each
        for each in found
    ]
    return [*found, *typed_suspects(images, [text for key, text in asked.items() if key not in built_in])]


def _new_attributes(
    images: Images, requests: Requests, gathered: list[Suspect | Unchecked]
) -> Iterator[Suspect | Unchecked]:
    """They are not kept between searches, as there may be thousands. "man" would only repeat the family that has it."""
    taken = {
        loose(name)
        for each in gathered
        if isinstance(each, Suspect) and each.directions is not None
        for name in each.value_names
    }
    attributes = attribute_suspects(images, requests.core, requests.noncore)
    return (each for each in attributes if loose(each.name) not in taken)


def _without_ignored(found: list[Suspect | Unchecked], ignored: Sequence[str]) -> Iterator[Suspect | Unchecked]:
    keys = [{loose(each.name), loose(getattr(each, "source", ""))} for each in found]
    if unknown := [text for text in ignored if not any(loose(text) in own for own in keys)]:
        names = ", ".join(dict.fromkeys(each.name for each in found[:30]))
        raise DespurError(f"--ignore {unknown[0]!r} names no suspect. Use a name from the report, such as: {names}.")
    for each, own in zip(found, keys, strict=True):
        yield Unchecked(each.name, "You asked to ignore it.") if own & set(map(loose, ignored)) else each
