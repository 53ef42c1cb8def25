"""Keeping the cache under its limit, by dropping what was used longest ago and is not in use."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from despur.cache.contents import CacheEntry, list_entries, remove_entry
from despur.cache.leases import names_in_use
from despur.cache.sizes import cache_limit

_DISK_RESERVE_BYTES = 500_000_000
# Listing a large cache is slow. A run may write this share of the limit between listings, so pruning frees that too.
_SLACK = 0.05
_allowances: dict[tuple[Path, int], int] = {}


def prune(root: Path, size: int) -> list[CacheEntry]:
    """Drop entries until `size` bytes are left, or only what is in use. Returns those dropped."""
    entries = list_entries(root)
    if (excess := total_size(entries) - size) <= 0:
        return []
    with names_in_use(root) as names:
        return _drop(root, [entry for entry in entries if not _is_among(entry, names)], excess)


def make_room(root: Path, size: int) -> bool:
    """Whether `size` more bytes may be written, after pruning if need be."""
    limit = cache_limit()
    root.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(root).free < size + _DISK_RESERVE_BYTES:
        return False
    allowance = _allowances.get((root, limit), 0)
    if size > allowance:
        allowance = min(_room_after_pruning(root, size, limit), size + round(_SLACK * limit))
    _allowances[root, limit] = allowance - size if size <= allowance else 0
    return size <= allowance


def total_size(entries: Iterable[CacheEntry]) -> int:
    return sum(entry.size for entry in entries)


def _room_after_pruning(root: Path, size: int, limit: int) -> int:
    entries = list_entries(root)
    if (room := limit - total_size(entries)) >= size:
        return room
    with names_in_use(root) as names:
        # The images that a run unpacked are its data. Counted, they could leave no room for their own features.
        room += total_size(entry for entry in entries if entry.folder == "unpacked" and _is_among(entry, names))
        # Replies may have been paid for, so they go only when the user asks.
        unused = [entry for entry in entries if entry.folder != "replies" and not _is_among(entry, names)]
        wanted = size if size <= room + total_size(unused) else 0
        if room < wanted:
            room += total_size(_drop(root, unused, wanted + round(_SLACK * limit) - room))
    return room


def _is_among(entry: CacheEntry, names: set[str]) -> bool:
    return entry.name in names or entry.name.rpartition("/")[0] in names


def _drop(root: Path, entries: list[CacheEntry], size: int) -> list[CacheEntry]:
    dropped = []
    for entry in entries:
        if size > 0 and remove_entry(root, entry):
            dropped.append(entry)
            size -= entry.size
    return dropped
