import hashlib
import os
import time
from types import SimpleNamespace

import pytest

from despur.data import digests, images
from despur.data.images import content_digests, picture_digests


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_FILES_AT_ONCE", 25)
    paths = [tmp_path / f"{number}.jpg" for number in range(40)]
    for number, path in enumerate(paths):
        path.write_bytes(b"\xff\xd8%02d" % number)
    return paths


@pytest.fixture
def read(monkeypatch):
    """The files that were read."""
    files, real = [], images._hash_file
    monkeypatch.setattr(images, "_hash_file", lambda path: files.append(path) or real(path))
    return files


@pytest.fixture
def a_minute_later(monkeypatch):
    monkeypatch.setattr(digests, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 60 * 10**9))


def truth(paths):
    return [hashlib.sha256(path.read_bytes()).digest()[:16] for path in paths]


@pytest.mark.parametrize("digests_of", [content_digests, picture_digests])
def test_only_changed_files_are_read_again(paths, read, a_minute_later, digests_of, monkeypatch):
    assert digests_of(paths) == truth(paths)
    read.clear()
    before = paths[3].stat()
    while paths[3].stat().st_ctime_ns == before.st_ctime_ns:
        paths[3].write_bytes(b"\xff\xd8xx")
        os.utime(paths[3], ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setattr(images, "storage", lambda path: "ordinary" if path == paths[3] else 1 / 0)
    assert digests_of(paths[::-1]) == truth(paths[::-1])
    assert read == [paths[3]]


def test_a_file_rewritten_within_one_tick_of_the_clock_is_read_again(paths, monkeypatch, request):
    status, real = paths[0].stat(), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: status if path == paths[0] else real(path, **options))
    monkeypatch.setattr(digests, "time", SimpleNamespace(time_ns=lambda: status.st_ctime_ns + 19 * 10**8))
    content_digests(paths)
    paths[0].write_bytes(b"\xff\xd8xx")
    request.getfixturevalue("a_minute_later")
    assert content_digests(paths) == truth(paths)


@pytest.mark.parametrize("damage", ["header", "value"])
def test_a_damaged_store_costs_only_time(paths, read, a_minute_later, tmp_path, damage):
    first, store = content_digests(paths)[0], tmp_path / "cache/digests/v1.sqlite"
    store.write_bytes(store.read_bytes().replace(b"SQLite" if damage == "header" else first[:6], b"broken"))
    assert content_digests(paths) == truth(paths)
    assert len(read) > len(paths)
    read.clear()
    assert content_digests(paths) == truth(paths)
    assert read == []


def test_a_cache_that_cannot_be_written_is_done_without(paths, a_minute_later, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(paths[0]))
    assert content_digests(paths) == truth(paths)
