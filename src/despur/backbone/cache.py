"""Rows of numbers on disk, by key. Shards never change once written, so runs can share them."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from despur.cache.leases import Lease, mark_used
from despur.cache.pruning import make_room
from despur.cache.sizes import LIMIT_VARIABLE, cache_limit, format_size
from despur.files import cache_root, write_bytes
from despur.rows import MOST_BYTES_HELD
from despur.terminal import progress, say

KEY_BYTES = 16
_SECONDS_BETWEEN_SAVES = 15
_MAX_SHARD_BYTES = 128 * 2**20
_MAX_BYTES_IN_MEMORY = 512 * 2**20
_LEAST_ROWS_FOR_PROGRESS = 256

MakeRows = Callable[[list[bytes]], Iterable[Tensor]]  # batches of the keys' rows, in order


class _Unstored:
    """Stands in for a shard, and makes its rows whenever they are read."""

    _one_at_a_time = threading.RLock()  # making rows already uses every core

    def __init__(self, keys: list[bytes], make: MakeRows, description: str) -> None:
        self._keys, self._make, self._description = keys, make, description

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        keys, batches = [self._keys[row] for row in index.tolist() or [0]], []  # even no rows have a shape
        shown = len(keys) if len(keys) >= _LEAST_ROWS_FOR_PROGRESS else 0
        with self._one_at_a_time, progress(self._description, shown) as advance:
            for rows in self._make(keys):
                batches.append(rows)
                advance(len(rows))
        return torch.cat(batches)[: len(index)]


class CachedRows:
    """Rows that stay on disk until they are indexed. A shard that is given by its path is mapped for each reading."""

    def __init__(self, shards: Sequence[Tensor | Path | _Unstored], places: Tensor, lease: Lease) -> None:
        self._shards = shards
        self._places = places  # [rows, 2]: the shard, and the row in it
        self._lease = lease  # dropping a mapped shard would free no disk

    def __len__(self) -> int:
        return len(self._places)

    @property
    def are_stored(self) -> bool:
        """Otherwise each reading makes some of them anew."""
        return not any(isinstance(shard, _Unstored) for shard in self._shards)

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        shards, rows = self._places[index].unbind(1)
        order, gathered = shards.argsort(stable=True), None
        numbers, counts = shards[order].unique_consecutive(return_counts=True)
        for number, targets in zip(numbers.tolist(), order.split(counts.tolist()), strict=True):
            part = _mapped(self._shards[number]).index_select(0, rows[targets])
            if len(numbers) == 1:
                return part
            gathered = part.new_empty(len(rows), *part.shape[1:]) if gathered is None else gathered
            gathered.index_copy_(0, targets, part)
        return _mapped(self._shards[0]).index_select(0, rows) if gathered is None else gathered


class RowCache:
    """The shards that it has used are not pruned while it lives, so a run never drops its own rows to store others.

    Rows that find no room on disk stay in memory, up to a bound. Those past it are made anew whenever they are read.
    """

    def __init__(self, folder: Path) -> None:
        self._root, self._folder = cache_root(), folder
        self._lease = Lease(self._root)
        self._opened: set[Path] = set()
        self._shards: list[Path | Tensor] = []
        self._places: dict[bytes, int] = {}  # shard << 32 | row
        self._in_memory: list[tuple[bytes, Tensor]] = []  # keys and rows

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def get(self, keys: Sequence[bytes], make: MakeRows, description: str) -> CachedRows:
        """The keys' rows, of which only the missing ones are made."""
        self.fill(keys, make, description)
        self._hold(keys)
        unstored = [key for key in keys if key not in self._places]
        return self.rows(keys, _Unstored(unstored, make, description) if unstored else None)

    def fill(self, keys: Sequence[bytes], make: MakeRows, description: str) -> None:
        """Make and store the missing rows, while there is room. What is made before an error is kept."""
        self._hold(keys)
        missing = list(dict.fromkeys(key for key in keys if key not in self._places))
        if not missing or self._is_full():
            return
        cache_limit()  # a mistyped limit is refused before the work
        unsaved: list[Tensor] = []
        saved, saved_at = 0, time.monotonic()

        def save_shard() -> None:
            nonlocal saved, saved_at
            rows = torch.cat(unsaved)
            unsaved.clear()
            self.add(missing[saved : saved + len(rows)], rows)
            saved, saved_at = saved + len(rows), time.monotonic()

        try:
            with progress(description, len(missing)) as advance:
                for rows in make(missing):
                    unsaved.append(rows)
                    advance(len(rows))
                    due = time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES
                    if due or len(unsaved) * rows.nbytes > _MAX_SHARD_BYTES:
                        save_shard()
                        if self._is_full():
                            break
        finally:
            if unsaved:
                save_shard()

    def refresh(self) -> None:
        """Take in the shards written since the last call, by this run or another."""
        present = set(self._folder.glob("*.safetensors"))
        if not self._opened <= present:  # someone pruned or cleared the cache
            self._forget_files()
        for path in sorted(present - self._opened):
            self._opened.add(path)
            try:
                with safe_open(path, "numpy") as shard:
                    self._take_in(shard.get_tensor("keys").tobytes(), path)
            except SafetensorError, FileNotFoundError:
                continue  # cut off, or just pruned: its rows count as missing

    def add(self, keys: Sequence[bytes], rows: Tensor) -> None:
        joined = b"".join(keys)
        content = save({"keys": torch.frombuffer(bytearray(joined), dtype=torch.uint8), "rows": rows})
        if make_room(self._root, len(content)):
            path = self._folder / f"{uuid.uuid4().hex}.safetensors"
            self._lease.hold([path])
            write_bytes(path, content)
            self._opened.add(path)
            self._take_in(joined, path)
            return
        if not self._in_memory:
            say(
                f"The cache has no room for all of this run's {self._folder.parent.name}, so some will be computed "
                f"again. To keep them, raise {LIMIT_VARIABLE} from {format_size(cache_limit())}, or free the disk."
            )
        self._in_memory.append((joined, rows))
        self._take_in(joined, rows)

    def rows(self, keys: Sequence[bytes], unstored: _Unstored | None = None) -> CachedRows:
        """`unstored` gives, in order, those that the cache lacks."""
        places = torch.tensor([self._places.get(key, -1) if unstored else self._places[key] for key in keys]).long()
        is_absent = places < 0
        places[is_absent] = (len(self._shards) << 32) + torch.arange(int(is_absent.sum()))
        needed, numbers = (places >> 32).unique(return_inverse=True)
        shards = [*self._shards, *([unstored] if unstored else [])]
        chosen = [shards[number] for number in needed.tolist()]
        # Pages count as memory for as long as they are mapped.
        if sum(shard.stat().st_size for shard in chosen if isinstance(shard, Path)) <= MOST_BYTES_HELD:
            chosen = [_mapped(shard) for shard in chosen]
        return CachedRows(chosen, torch.stack([numbers, places & 0xFFFFFFFF], 1), self._lease)

    def _take_in(self, keys: bytes, shard: Path | Tensor) -> None:
        first = len(self._shards) << 32
        self._shards.append(shard)
        for row in range(len(keys) // KEY_BYTES):
            self._places.setdefault(keys[row * KEY_BYTES : (row + 1) * KEY_BYTES], first + row)

    def _hold(self, keys: Sequence[bytes]) -> None:
        """After this, whichever of the keys are in the cache stay in it."""
        while True:
            self.refresh()
            numbers = {self._places[key] >> 32 for key in keys if key in self._places}
            paths = [shard for number in numbers if isinstance(shard := self._shards[number], Path)]
            self._lease.hold(paths)
            if all(path.exists() for path in paths):
                mark_used(*paths)
                return
            self._forget_files()

    def _forget_files(self) -> None:
        self._opened, self._shards, self._places = set(), [], {}
        for keys, rows in self._in_memory:
            self._take_in(keys, rows)

    def _is_full(self) -> bool:
        return sum(rows.nbytes for _, rows in self._in_memory) > _MAX_BYTES_IN_MEMORY


def _mapped(shard: Tensor | Path | _Unstored) -> Tensor | _Unstored:
    return load_file(shard)["rows"] if isinstance(shard, Path) else shard
