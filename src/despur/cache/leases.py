"""Which entries are in use. A run lists its own beside a lock, which the system frees however the run ends."""

import os
import re
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from despur.files import cache_root

_FOLDER = "leases"


class Lease:
    """What it holds is not pruned while it lives. Hold an entry first, and only then look whether it exists."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listing = root / _FOLDER / f"{uuid.uuid4().hex}.txt"
        self._lock = FileLock(self._listing.with_suffix(".lock"), thread_local=False)
        self._held: set[str] = set()
        weakref.finalize(self, _end, self._lock, self._listing, os.getpid())

    def hold(self, paths: Iterable[Path]) -> None:
        """A folder stands for the files in it too."""
        names = {path.relative_to(self._root).as_posix() for path in paths if path.is_relative_to(self._root)}
        if new := names - self._held:
            with suppress(OSError), _turn(self._root):  # a cache that cannot be written is still read
                if not self._lock.is_locked:
                    self._lock.acquire()
                with self._listing.open("ab") as file:
                    file.writelines(os.fsencode(name) + b"\n" for name in new)
                self._held |= new


def hold_until_exit(paths: Iterable[Path]) -> None:
    _lease_of_process(cache_root().absolute(), os.getpid()).hold(path.absolute() for path in paths)


def mark_used(*paths: Path) -> None:
    """An entry's time of modification is that of its last use: many file systems keep no time of access."""
    for path in paths:
        with suppress(OSError):
            os.utime(path)


@contextmanager
def names_in_use(root: Path) -> Iterator[set[str]]:
    """Nobody can hold another entry until the block ends."""
    with _turn(root):
        names: set[str] = set()
        for listing in (root / _FOLDER).glob("*.txt"):
            if not re.fullmatch("[0-9a-f]{32}", listing.stem):
                continue
            lock = FileLock(listing.with_suffix(".lock"))
            try:
                lock.acquire(blocking=False)
            except Timeout, PermissionError:
                with suppress(FileNotFoundError):  # it ended just now
                    names.update(map(os.fsdecode, listing.read_bytes().splitlines()))
            else:
                _end(lock, listing, os.getpid())
        yield names


def _turn(root: Path) -> BaseFileLock:
    (root / _FOLDER).mkdir(parents=True, exist_ok=True)
    return FileLock(root / _FOLDER / "turn.lock")


@cache
def _lease_of_process(root: Path, process: int) -> Lease:
    return Lease(root)


def _end(lock: BaseFileLock, listing: Path, owner: int) -> None:
    if os.getpid() == owner and lock.is_locked:  # a forked child must not end its parent's lease
        with suppress(OSError):
            listing.unlink(missing_ok=True)
            lock.release(force=True)
            Path(lock.lock_file).unlink(missing_ok=True)
