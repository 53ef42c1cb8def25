"""What despur wrote in the cache folder, known by its place and the form of its name. Nothing else is ever listed."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class CacheFolder(NamedTuple):
    holds: str
    layout: str  # a pattern for each level below the folder, with / between them


class CacheEntry(NamedTuple):
    """What is dropped as one: a file, or the folder of a table's images."""

    used_at: float
    name: str  # the path from the cache folder
    size: int

    @property
    def folder(self) -> str:
        return self.name.partition("/")[0]


_SHARD = r"[0-9a-f]{32}\.safetensors"
FOLDERS = {
    "features": CacheFolder("Image features", rf"v\d+-.+/{_SHARD}"),
    "texts": CacheFolder("Text features", rf"[0-9a-f]{{24}}-\w+/{_SHARD}"),
    "copies": CacheFolder("Signatures for finding copies", rf"v\d+-\w+/{_SHARD}"),
    "digests": CacheFolder("Hashes of files", r"v\d+\.sqlite"),
    "screened": CacheFolder("Which images are sound", r"[0-9a-f]{32}"),
    "unpacked": CacheFolder("Images from tables and memory", r"memory/.+-\d+_[0-9a-f]{24}(\.despur)?(\.[a-z]{3})?"),
    "generated": CacheFolder("Generated images", r"[0-9a-f]{2}/[0-9a-f]{64}\.jpg"),
    "replies": CacheFolder("Replies of vision-language models", r"[0-9a-f]{2}/[0-9a-f]{64}\.json"),
}
UNPACKED_INDEX, UNPACKED_LOCK = ".index.json", ".lock"
_PARTIAL = r"\.[0-9a-f]{32}\.partial"
_SECONDS_UNTIL_ABANDONED = 24 * 3600


def list_entries(root: Path) -> list[CacheEntry]:
    """The least recently used first."""
    entries: list[CacheEntry] = []
    for name, folder in FOLDERS.items():
        *above, own = folder.layout.split("/")
        entries += _files(root, name, [*above, f"{own}|{_PARTIAL}"])
    for name, table in _below(root, "unpacked", ["[0-9a-f]{32}"]):
        with suppress(OSError):  # another run has just dropped it
            if files := _unpacked_files(root / name):
                entries.append(CacheEntry(table.stat().st_mtime, name, sum(file.lstat().st_size for file in files)))
    return sorted(entries)


def remove_entry(root: Path, entry: CacheEntry) -> bool:
    """Whether it went. Windows keeps a file that is open, and another user's may be protected."""
    path = root / entry.name
    try:
        is_folder = path.is_dir()
        for file in _unpacked_files(path) if is_folder else [path]:
            file.unlink(missing_ok=True)
    except OSError:
        return False
    if is_folder:
        with suppress(OSError):  # someone put a file of their own there
            path.rmdir()
    return True


def _below(root: Path, folder: str, patterns: list[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    pattern, *deeper = patterns
    with suppress(OSError), os.scandir(root / folder) as children:
        for child in children:
            if re.fullmatch(pattern, child.name) and not child.is_symlink():
                name = f"{folder}/{child.name}"
                yield from _below(root, name, deeper) if deeper else [(name, child)]


def _files(root: Path, folder: str, patterns: list[str]) -> Iterator[CacheEntry]:
    for name, file in _below(root, folder, patterns):
        with suppress(OSError):  # another run has just dropped it
            status = file.stat()
            is_being_written = name.endswith(".partial") and time.time() - status.st_mtime < _SECONDS_UNTIL_ABANDONED
            if file.is_file() and not is_being_written:
                yield CacheEntry(status.st_mtime, name, status.st_size)


def _unpacked_files(folder: Path) -> list[Path]:
    """Those that its index names, and the index last, so that a removal that is cut short can be finished."""
    index = folder / UNPACKED_INDEX
    try:
        names = {name for name, _ in json.loads(index.read_bytes())} | {UNPACKED_LOCK}
        return [*(path for path in folder.iterdir() if path.name in names), index]
    except OSError, ValueError, TypeError:
        return []
