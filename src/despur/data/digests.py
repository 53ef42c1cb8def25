"""Hashes of files, remembered across runs for as long as a file's size, times and inode stay the same."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from despur.cache.leases import mark_used
from despur.files import cache_root
from despur.terminal import progress
from despur.threads import in_threads, reader_count

_STORE = "digests/v1.sqlite"
_FILES_AT_ONCE = 16_384
_KEYS_PER_QUERY = 512
_FILES_PER_JOB = 8
_SEAL_BYTES = 12
# A file may be rewritten within one tick of its file system's clock, and keep its times. FAT's tick is 2 s.
_SETTLED_AFTER_NS = 3 * 10**9


def remembered(paths: Sequence[str | Path], kind: str, read: Callable[[str | Path], bytes]) -> Iterator[bytes]:
    """`read(path)` for each path, from threads, unless it is known under the name `kind`."""
    with progress("Hashing files", len(paths)) as advance:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            yield from _recall_or_read(paths[start : start + _FILES_AT_ONCE], kind, read, advance)


def _recall_or_read(
    paths: Sequence[str | Path], kind: str, read: Callable[[str | Path], bytes], advance: Callable[[int], None]
) -> list[bytes]:
    keys = [_key(kind, path) for path in paths]
    known, values, new = _look_up(keys), [], []
    for number, (path, key) in enumerate(zip(paths, keys, strict=True)):
        record = known.get(key)
        if isinstance(record, bytes) and record == _sealed(file_stamp(path), record[_SEAL_BYTES:]):
            values.append(record[_SEAL_BYTES:])
        else:
            values.append(b"")
            new.append(number)
    advance(len(paths) - len(new))

    def read_some(numbers: list[int]) -> list[tuple[int, bytes]]:
        fresh = []
        for number in numbers:
            stamp = file_stamp(paths[number])
            values[number] = read(paths[number])
            if stamp and stamp == file_stamp(paths[number]):
                fresh.append((number, _sealed(stamp, values[number])))
        return fresh

    jobs = [new[start : start + _FILES_PER_JOB] for start in range(0, len(new), _FILES_PER_JOB)]
    results = in_threads(read_some, jobs, reader_count()) if len(jobs) > 1 else map(read_some, jobs)
    records: list[tuple[bytes, bytes]] = []
    try:
        for job, fresh in zip(jobs, results, strict=True):
            records += [(keys[number], record) for number, record in fresh]
            advance(len(job))
    finally:
        _record(records)
    return values


def _key(kind: str, path: str | Path) -> bytes:
    """A folder's files have neighbouring keys, so that they share the store's pages."""
    folder, _, name = os.fsencode(os.path.abspath(path)).rpartition(os.sep.encode())  # noqa: PTH100 - a Path is slow
    return hashlib.sha256(kind.encode() + folder).digest()[:8] + name


def file_stamp(path: str | Path) -> bytes:
    """Empty for a file that is missing, or so new that a change might not show."""
    now = time.time_ns()
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files is slow
    except OSError:
        return b""
    if now - max(status.st_mtime_ns, status.st_ctime_ns) < _SETTLED_AFTER_NS:
        return b""
    return b"%d %d %d %d " % (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _sealed(stamp: bytes, value: bytes) -> bytes:
    """The seal covers the value too, so a damaged store can cost only time."""
    return hashlib.sha256(stamp + value).digest()[:_SEAL_BYTES] + value


def _look_up(keys: list[bytes]) -> dict[bytes, object]:
    known: dict[bytes, object] = {}
    if (path := cache_root() / _STORE).is_file():
        mark_used(path)
        with _forgiving(path), closing(sqlite3.connect(path)) as store:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                known.update(store.execute(f"SELECT * FROM files WHERE key IN ({','.join('?' * len(some))})", some))
    return known


def _record(records: list[tuple[bytes, bytes]]) -> None:
    if not records:
        return
    with _forgiving(path := cache_root() / _STORE):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as store, store:
            store.execute("PRAGMA synchronous = OFF")
            store.execute("CREATE TABLE IF NOT EXISTS files (key BLOB PRIMARY KEY, record BLOB) WITHOUT ROWID")
            store.executemany("REPLACE INTO files VALUES (?, ?)", sorted(records))


@contextmanager
def _forgiving(path: Path) -> Iterator[None]:
    """Files are simply read where the store is busy or cannot be written. A damaged one is started again."""
    try:
        yield
    except OSError, sqlite3.OperationalError:
        pass
    except sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()
