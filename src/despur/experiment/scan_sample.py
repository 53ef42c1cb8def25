"""How much of a large set a scan looks at: a stratified sample, doubled until the grades are settled."""

from collections.abc import Callable
from dataclasses import replace

import scipy
import torch

from despur.backbone.cache import RowCache
from despur.data.dataset import Dataset
from despur.experiment.ownership import digest_of
from despur.experiment.settings import Settings
from despur.experiment.splits import Samples, Split, split_dataset
from despur.files import cache_root
from despur.shortcuts.attributes.vocabulary import propose_attributes
from despur.shortcuts.findings import Finding
from despur.shortcuts.harm import LEAST_GAIN
from despur.shortcuts.images import Images
from despur.shortcuts.links import LEAST_EFFECT, LEVEL
from despur.shortcuts.search import SOURCES, Requests, find_shortcuts
from despur.terminal import say
from despur.training.folds import places_in_class
from despur.training.parallel import from_main

# Doubled twice, this is all that the test of harm takes from any set.
_FIRST_SIZE, _FIRST_PER_CLASS = 1_500, 25
_MOST_SAMPLED = 0.75  # of the set; past that, a sample saves too little
# A link this far past the least effect was not missed by chance in a sample half as large.
_CLEAR_EFFECT = 1.5 * LEAST_EFFECT


def sample_size(
    dataset: Dataset,
    settings: Settings,
    images_of: Callable[[Split], Images],
    digest_of_images: Callable[[Samples], str],
) -> int | None:
    """None for the whole set. It is remembered, so that a rerun does not search the smaller samples again."""
    first, count = max(_FIRST_SIZE, _FIRST_PER_CLASS * len(dataset.class_names)), len(dataset.train)
    sizes = [size if size < _MOST_SAMPLED * count else count for size in (first, 2 * first, 4 * first)]
    if settings.all or sizes[1] == count:
        return None

    def findings_of(size: int) -> list[Finding]:
        say(f"Looking at a sample of {size:,} images")
        images = images_of(scan_split(dataset, size, settings.seed))
        proposed = propose_attributes(images.backbone, images.dataset, images.whole)
        return find_shortcuts(images, Requests(*proposed, settings.suspect or ())).findings

    key = bytes.fromhex(digest_of([digest_of_images(dataset.train), sizes, settings.seed, settings.suspect, *SOURCES]))
    cache = RowCache(cache_root() / "features" / "v1-sample-sizes")
    cache.refresh()
    if not (size := from_main(key in cache and int(cache.rows([key])[:]))):
        cache.add([key], torch.tensor([size := settled_size(sizes, findings_of)]))
    return size


def settled_size(sizes: list[int], findings_of: Callable[[int], list[Finding]]) -> int:
    """The first size that repeats the grades of the one before, with no harm that more images might yet prove."""
    before = findings_of(sizes[0])
    for size in sizes[1:-1]:
        now = findings_of(size)
        if _repeats(now, before) and not any(_may_prove_harmful(each, sizes[-1] / size) for each in now):
            return size
        before = now
    return sizes[-1]


def scan_split(dataset: Dataset, size: int | None, seed: int) -> Split:
    """A scan has no model to score, so it holds nothing out. Test images only serve to compare the user's groups."""
    unseen, notices = Samples(), tuple[str, ...]()
    if size and size < len(dataset.train):
        notices = (
            f"A sample of {size:,} of the {len(dataset.train):,} images, even over the classes, was looked at and "
            "searched for copies. File facts and columns come from every image. --all looks at them all.",
        )
        train, unseen = stratified(dataset.train, size, seed)
        val, test = (stratified(own, size // 2, seed)[0] for own in (dataset.val, dataset.test))
        dataset = replace(dataset, train=train, val=val, test=test)
    split = split_dataset(dataset, None, seed)
    grouped = () if split.refit_on else tuple(sample for sample in split.dataset.test if sample.group)
    dataset = replace(split.dataset, train=split.trained, test=grouped)
    return replace(split, dataset=dataset, refit_on=(), unseen=unseen, notices=notices + split.notices)


def stratified(samples: Samples, size: int, seed: int) -> tuple[Samples, Samples]:
    """Those drawn, and the rest. The largest classes give up images first, and a larger draw holds a smaller one."""
    if len(samples) <= size:
        return samples, ()
    places = places_in_class(torch.tensor([sample.label for sample in samples]), torch.Generator().manual_seed(seed))
    drawn, rest = (rows.sort().values.tolist() for rows in places.argsort(stable=True).tensor_split([size]))
    return tuple(samples[row] for row in drawn), tuple(samples[row] for row in rest)


def _repeats(now: list[Finding], before: list[Finding]) -> bool:
    grave = [{(each.name, each.grade) for each in own if each.grade != "linked"} for own in (now, before)]
    known = {each.name for each in before}
    return grave[0] == grave[1] and all(each.name in known for each in now if each.link.strength >= _CLEAR_EFFECT)


def _may_prove_harmful(finding: Finding, growth: float) -> bool:
    """If its gain stayed as it is, in a sample `growth` times as large."""
    harm = finding.harm
    if finding.grade == "harmful" or harm is None or harm.p_value is None or harm.gain < LEAST_GAIN / 2:
        return False
    return bool(scipy.stats.norm.isf(harm.p_value) * growth**0.5 >= scipy.stats.norm.isf(LEVEL))
