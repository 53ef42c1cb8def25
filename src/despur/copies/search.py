"""Grouping image files by the picture that they show."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from despur.backbone.cache import KEY_BYTES, CachedRows, RowCache
from despur.copies.comparison import same_picture
from despur.copies.neighbours import nearest_spots
from despur.copies.signature import SIDE, SIGNATURE, SPOTS, WHOLE_SPOTS, signature
from despur.data.images import open_image, picture_digests
from despur.data.overlap import connect
from despur.errors import DespurError
from despur.files import cache_root
from despur.terminal import activity, progress
from despur.threads import in_threads, reader_count

_CACHE_FORMAT = 1
_IMAGES_AT_ONCE = 4096
_IMAGES_PER_JOB = 16
_PAIRS_AT_ONCE = 64
_TRIES_AN_IMAGE = 3
_ALL_BUT_EQUAL = 0.97


def near_copies(paths: Sequence[str]) -> NDArray:
    """A number for each file, the same for files that show one picture. Only new files are decoded."""
    if not paths:
        return np.zeros(0, int)
    digests = picture_digests(paths)
    files = dict(sorted(zip(digests, paths, strict=True)))
    key = hashlib.sha256(b"".join(files)).digest()[:KEY_BYTES]
    with activity("Looking for copies"):
        rows = _cache("groups").get([key], lambda _: [torch.from_numpy(_group(_signatures(files)))[None]], "")[:]
    groups = dict(zip(files, rows[0].tolist(), strict=True))
    return np.array([groups[digest] for digest in digests])


def _cache(name: str) -> RowCache:
    return RowCache(cache_root() / "copies" / f"v{_CACHE_FORMAT}-{name}")


def _signatures(files: dict[bytes, str]) -> CachedRows:
    def sign(digests: list[bytes]) -> torch.Tensor:
        rows = np.stack([_signature(files[digest]) for digest in digests])
        return torch.from_numpy(rows.view(np.uint8).reshape(len(digests), -1))

    def make(missing: list[bytes]) -> Iterator[torch.Tensor]:
        jobs = (missing[start : start + _IMAGES_PER_JOB] for start in range(0, len(missing), _IMAGES_PER_JOB))
        return in_threads(sign, jobs, reader_count())

    return _cache("signatures").get(list(files), make, "Looking for copies")


def _signature(path: str) -> NDArray:
    try:
        return signature(open_image(path, 2 * SIDE))
    except DespurError:
        return np.zeros((), SIGNATURE)  # a damaged file matches nothing; whatever needs its pixels reports it


def _group(signatures: CachedRows) -> NDArray:
    """Groups that grew look again, past their own members, so that many close copies do not hide a farther one."""
    count = len(signatures)
    starts = range(0, count, _IMAGES_AT_ONCE)
    patches = np.concatenate([_read(signatures, slice(at, at + _IMAGES_AT_ONCE))["patches"].copy() for at in starts])
    spots = np.flatnonzero(patches.any(2))
    patches, owners = patches.reshape(count * SPOTS, -1)[spots], spots // SPOTS
    groups, asked, seed = np.arange(count), np.ones(count, bool), 0
    while asked[owners].any():
        nearest, likeness = nearest_spots(patches, groups[owners], asked[owners], seed)
        parts = (slice(*ends) for ends in pairwise(np.searchsorted(owners, [*starts, count])))
        pairs = np.concatenate([_likeliest(spots[part], spots[nearest[part]], likeness[part]) for part in parts])
        pairs = np.unique(np.sort(pairs), axis=0)
        merged = connect(count, groups[pairs[_confirmed(signatures, pairs)] // SPOTS])
        groups, asked, seed = merged[groups], (np.bincount(merged) > 1)[merged[groups]], seed + 1
    return groups


def _likeliest(spots: NDArray, partners: NDArray, likeness: NDArray) -> NDArray:
    """The best pair of spots with each of an image's likeliest partners. Every spot votes, a close match the most."""
    order = np.argsort(-likeness, kind="stable")[: np.count_nonzero(likeness)]
    pairs = np.stack([spots[order], partners[order]], 1)
    images = pairs // SPOTS
    _, best, partner = np.unique(images[:, 0] << 32 | images[:, 1], return_index=True, return_inverse=True)
    votes = np.bincount(partner, 1 / (1.01 - np.minimum(likeness[order], 1)) ** 2)
    best = best[np.lexsort([-votes, images[best, 0]])]
    ranks = np.arange(len(best)) - np.searchsorted(images[best, 0], images[best, 0])
    # In a plain or symmetric picture the blobs are ambiguous, and only the whole image tells.
    whole = (pairs % SPOTS < WHOLE_SPOTS).all(1) & (likeness[order] > _ALL_BUT_EQUAL)
    return np.concatenate([pairs[best[ranks < _TRIES_AN_IMAGE]], pairs[whole]])


def _confirmed(signatures: CachedRows, pairs: NDArray) -> NDArray:
    same = np.zeros(len(pairs), bool)
    with progress("Comparing images", len(pairs)) as advance:
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            images, spots = np.divmod(pairs[start : start + _PAIRS_AT_ONCE], SPOTS)
            first, second = (_read(signatures, torch.from_numpy(rows)) for rows in images.T)
            same[start : start + _PAIRS_AT_ONCE] = same_picture(first, second, spots)
            advance(len(images))
    return same


def _read(signatures: CachedRows, rows: torch.Tensor | slice) -> NDArray:
    return signatures[rows].numpy().view(SIGNATURE)[:, 0]
