"""Leaving out images that are damaged, or that stand in two classes."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import PIL

from despur.cache.leases import mark_used
from despur.data.dataset import Dataset, Sample
from despur.data.digests import file_stamp
from despur.data.images import content_digest, open_image
from despur.errors import DespurError
from despur.files import cache_root, write_bytes
from despur.names import some
from despur.terminal import progress
from despur.threads import reader_count

_CACHE_FORMAT = 1
_DIGEST_BYTES = 16
_IMAGES_AT_ONCE = 512
_DECODED_SIDE = 64  # a large JPEG is decoded at an eighth of its size, which still reads all of it
_BLANK_COLOURS = 16
_FEW_DAMAGED = 3
_MOST_DAMAGED_SHARE = 0.05
_LIST_THEM = " `despur data check` lists them all."


@dataclass(frozen=True)
class Faults:
    damaged: dict[str, str]  # each path, and a sentence on it
    two_labels: dict[str, str]


def find_faults(dataset: Dataset, source: Path) -> Faults:
    """Each file is decoded once: the sound ones of the dataset at `source` are remembered until they change."""
    digests, damaged = _picture_digests(list(dict.fromkeys(sample.path for sample in dataset.samples)), source)
    # At reduced size, two images that differ only in fine detail look the same.
    doubtful = [sample for sample, _ in _with_two_labels(dataset.samples, digests)]
    in_full = {sample.path: _digest_or_fault(sample.path, min_side=None) for sample in doubtful}
    two_labels = {}
    for sample, other in _with_two_labels(doubtful, in_full):
        ours, theirs = dataset.class_names[sample.label], dataset.class_names[other.label]
        where = "also in" if other.path == sample.path else f"the same image as {other.path} in"
        two_labels[sample.path] = f"{sample.path} is in {ours!r}, and {where} {theirs!r}. Keep it in one class."
    return Faults(damaged, two_labels)


def without_faults(dataset: Dataset, faults: Faults, is_on_disk: bool = True) -> Dataset:
    """Many faults stop the run: they have a common cause, and what is left may be no fair sample."""
    reasons = faults.two_labels | faults.damaged
    if not reasons:
        return dataset
    samples, advice = dataset.samples, _LIST_THEM if is_on_disk else ""
    if len(faults.damaged) > max(_FEW_DAMAGED, _MOST_DAMAGED_SHARE * len(samples)):
        raise DespurError(
            f"{len(faults.damaged):,} of {len(samples):,} images cannot be read, which is too many to leave out. "
            f"{next(iter(faults.damaged.values()))}{advice}"
        )
    train, val, test = (tuple(each for each in split if each.path not in reasons) for split in dataset.splits.values())
    sizes = Counter(sample.label for sample in samples)
    lost = Counter(sample.label for sample in samples if sample.path in reasons)
    untrained = {sample.label for sample in dataset.train} - {sample.label for sample in train}
    for path, label in ((sample.path, sample.label) for sample in samples if sample.path in reasons):
        if label in untrained or 2 * lost[label] > sizes[label]:
            raise DespurError(
                f"{lost[label]:,} of the {sizes[label]:,} images of {dataset.class_names[label]!r} cannot be used, "
                f"which leaves too few. {reasons[path]}{advice}"
            )
    notices = [
        f"Left out {len(paths):,} {what}: {some(paths, str)}.{advice}"
        for what, paths in (
            ("image(s) that cannot be read", faults.damaged),
            ("file(s) whose image has two labels", faults.two_labels),
        )
        if paths
    ]
    return replace(dataset, train=train, val=val, test=test).noting(*notices)


def _with_two_labels(samples: Sequence[Sample], digests: Mapping[str, Hashable]) -> Iterator[tuple[Sample, Sample]]:
    """Each sample whose picture also has another label, with a sample that has that label."""
    sound = [(digests[sample.path], sample) for sample in samples if sample.path in digests]
    firsts = dict(reversed(sound))
    rivals = {digest: sample for digest, sample in sound if sample.label != firsts[digest].label}
    for digest, sample in sound:
        if rival := rivals.get(digest):
            yield sample, firsts[digest] if sample.label == rival.label else rival


def _picture_digests(paths: Sequence[str], source: Path) -> tuple[dict[str, bytes], dict[str, str]]:
    """What identifies each sound image's picture, and what is wrong with each of the others."""
    store = cache_root() / "screened" / _digest(f"{_CACHE_FORMAT} {PIL.__version__} {source}").hex()
    known, size = {}, _DIGEST_BYTES
    with suppress(OSError):
        records = store.read_bytes()
        mark_used(store)
        known = {records[at : at + size]: records[at + size : at + 2 * size] for at in range(0, len(records), 2 * size)}
    stamps = {path: _digest(path, stamp) for path in paths if (stamp := file_stamp(path))}
    digests = {path: known[stamp] for path, stamp in stamps.items() if len(known.get(stamp, b"")) == size}
    new, remembered = [path for path in paths if path not in digests], len(digests)
    damaged: dict[str, str] = {}
    if not new:
        return digests, damaged
    try:
        with progress("Reading images", len(new)) as advance, ThreadPoolExecutor(reader_count()) as pool:
            for start in range(0, len(new), _IMAGES_AT_ONCE):
                batch = new[start : start + _IMAGES_AT_ONCE]
                for path, result in zip(batch, pool.map(_digest_or_fault, batch), strict=True):
                    if isinstance(result, bytes):
                        digests[path] = result
                    else:
                        damaged[path] = result
                advance(len(batch))
    finally:
        if len(digests) > remembered:
            with suppress(OSError):  # only time is lost
                write_bytes(store, b"".join(stamp + digests[path] for path, stamp in stamps.items() if path in digests))
    return digests, damaged


def _digest_or_fault(path: str, min_side: int | None = _DECODED_SIDE) -> bytes | str:
    try:
        image = open_image(str(path), min_side)  # without the set's scale, which changes as the set does
        # Pixels also match a copy whose tags or lossless format differ. A nearly blank one matches too much.
        if image.getcolors(_BLANK_COLOURS):
            return content_digest(path)
        return _digest(str(image.size), image.tobytes())
    except DespurError as error:
        return str(error)


def _digest(text: str, content: bytes = b"") -> bytes:
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    digest.update(content)
    return digest.digest()[:_DIGEST_BYTES]
