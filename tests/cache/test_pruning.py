import os
import shutil
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from despur.backbone import cache as row_cache
from despur.backbone.cache import RowCache
from despur.cache.contents import FOLDERS, list_entries
from despur.cache.pruning import prune, total_size
from despur.cache.sizes import parse_size
from despur.cli.main import app
from despur.data.unpacking import unpack_file, unpack_memory
from despur.errors import DespurError

WIDTH = 2500  # a row is 10 kB
HEX = "0123456789abcdef" * 4


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(row_cache, "_MAX_SHARD_BYTES", 0)  # a shard for each row
    return tmp_path / "cache"


class Run:
    """Row n holds the number n."""

    def __init__(self, root):
        self.cache, self.made = RowCache(root / "features" / "v1-test"), []

    def make(self, keys):
        for key in keys:
            self.made.append(int.from_bytes(key))
            yield torch.full((1, WIDTH), float(self.made[-1]))

    def rows(self, numbers):
        return self.cache.get([number.to_bytes(16) for number in numbers], self.make, "Making")

    def check(self, numbers):
        assert self.rows(numbers)[:].mean(1).tolist() == list(numbers)
        return self


def size(root):
    return total_size(list_entries(root))


def age(root):
    """So that the order of use does not hang on the clock's tick."""
    for entry in list_entries(root):
        os.utime(root / entry.name, (0, entry.used_at - 10))


def test_the_rows_used_longest_ago_go_first(root, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE_LIMIT", "65kB")
    for numbers in ([0, 1], [2, 3], [4, 5], [0, 1], [6, 7]):
        Run(root).check(numbers)
        age(root)
        assert size(root) <= 65_000
    assert Run(root).check([0, 1, 4, 5, 6, 7]).made == []
    assert Run(root).check([2, 3]).made == [2, 3]


@pytest.mark.parametrize(("limit", "on_disk"), [("45kB", 4), ("0", 0)])
def test_a_run_past_the_limit_keeps_what_fits_and_makes_the_rest_when_read(root, monkeypatch, capsys, limit, on_disk):
    monkeypatch.setenv("DESPUR_CACHE_LIMIT", limit)
    monkeypatch.setattr(row_cache, "_MAX_BYTES_IN_MEMORY", 15_000)
    run = Run(root)
    rows, kept = run.rows(range(10)), on_disk + 2
    assert run.made == list(range(kept))
    for _ in range(2):
        run.made.clear()
        order = [9, 0, 5, 7, 7, 3]
        assert rows[torch.tensor(order)].mean(1).tolist() == order
        assert set(run.made) == {number for number in order if number >= kept}
    assert run.rows([20])[:0].shape == (0, WIDTH)
    assert len(list_entries(root)) == on_disk
    assert capsys.readouterr().err.count("DESPUR_CACHE_LIMIT") == 1
    del run, rows
    assert min(Run(root).check(range(10)).made) == on_disk


def test_a_nearly_full_disk_is_left_alone(root, monkeypatch):
    Run(root).check([0])
    usage = shutil.disk_usage(root)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert Run(root).check([0, 1]).made == [1]
    assert len(list_entries(root)) == 1


def test_rows_in_use_stay_and_those_pruned_under_a_run_are_made_again(root):
    Run(root).check(range(4))
    run = Run(root)
    rows = run.rows([0, 1])
    assert len(prune(root, 0)) == 2
    assert run.check(range(4)).made == [2, 3]
    del run
    assert prune(root, 0) == []
    assert rows[:].mean(1).tolist() == [0, 1]
    del rows
    assert len(prune(root, 0)) == 4


def test_rows_pruned_just_before_they_are_held_are_made_again(root):
    Run(root).check(range(2))
    run = Run(root)
    hold = run.cache._lease.hold
    run.cache._lease.hold = lambda paths: (prune(root, 0), hold(paths))
    assert run.check(range(2)).made == [0, 1]


def test_another_process_holds_its_entries_until_it_is_killed(root):
    Run(root).check([0])
    script = "import sys, pathlib, despur.cache.leases as l; l.hold_until_exit([pathlib.Path(sys.argv[1])]); input('!')"
    command = [sys.executable, "-c", script, root / list_entries(root)[0].name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.read(1) == b"!"
        assert prune(root, 0) == []
        other.kill()
    assert len(prune(root, 0)) == 1
    assert not list((root / "leases").glob("*.txt"))


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x" * 1000)
        os.utime(root / name, (0, 0))


def test_the_command_drops_every_kind_of_entry_and_nothing_else(root, tmp_path, monkeypatch):
    write(tmp_path, "table.parquet", f"mine/{HEX[:32]}.safetensors")
    with monkeypatch.context() as patch:
        patch.setenv("DESPUR_CACHE", str(earlier := tmp_path / "earlier"))
        unpacked = unpack_file(tmp_path / "table.parquet", 1, [{"bytes": b"abc", "path": "a.jpg"}])
        unpacked += unpack_memory(tmp_path, "train", 3, [b"abc", torch.eye(5), torch.eye(5).byte()])
        assert prune(earlier, 0) == []
    shutil.copytree(earlier / "unpacked", root / "unpacked")
    shard = f"{HEX[:32]}.safetensors"
    write(root, f"features/v1-a/{shard}", f"texts/{HEX[:24]}-float32/{shard}", f"copies/v1-groups/{shard}")
    write(root, f"screened/{HEX[:32]}", f"generated/01/{HEX}.jpg", f"replies/01/{HEX}.json", "digests/v1.sqlite")
    write(root, f"features/v1-a/.{HEX[:32]}.partial")
    table = os.path.relpath(os.path.dirname(unpacked[0]), earlier)  # noqa: PTH120
    others = "notes.txt", "features/v1-a/model.safetensors", f"features/mine/{shard}", f"{table}/b.jpg", "leases/a.txt"
    write(root, *others, "unpacked/memory/cat.png", being_written := f"screened/.{HEX[:32]}.partial")
    os.utime(root / being_written)
    (root / "features/v1-link").symlink_to(tmp_path / "mine")

    listed = CliRunner().invoke(app, ["cache"]).stdout
    assert all(f"{name}/" in listed for name in FOLDERS)
    assert "holds 0 B" in CliRunner().invoke(app, ["cache", "--prune-to", "0"]).stdout
    left = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert left == {*others, "unpacked/memory/cat.png", being_written}
    assert (tmp_path / "mine" / shard).exists()


def test_replies_are_not_dropped_to_make_room(root, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE_LIMIT", "15kB")
    write(root, f"replies/01/{HEX}.json")
    Run(root).check([0])
    Run(root).check([1])
    assert [entry.folder for entry in list_entries(root)] == ["replies", "features"]


def test_sizes():
    sizes = {"500MB": 5 * 10**8, "1.5 gb": 15 * 10**8, "20G": 2 * 10**10, "2KiB": 2048, "7B": 7, "0": 0}
    assert {text: parse_size(text, "it") for text in sizes} == sizes
    for text in ("20", "1,5GB", "-1GB", "", "lots"):
        with pytest.raises(DespurError, match="such as 500MB"):
            parse_size(text, "it")
