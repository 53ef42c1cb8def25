"""Rows of numbers on disk, by key. Shards never change once written, so runs can share a cache without locks."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from despur.files import write_bytes

KEY_BYTES = 16


class CachedRows:
    """Rows that stay memory-mapped until they are indexed."""

    def __init__(self, shards: list[Tensor], places: Tensor) -> None:
        self._shards = shards
        self._places = places  # [rows, 2]: the shard, and the row in it

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        shards, rows = self._places[index].unbind(1)
        gathered = self._shards[0].new_empty(len(rows), *self._shards[0].shape[1:])
        order = shards.argsort()
        numbers, counts = shards[order].unique_consecutive(return_counts=True)
        for number, targets in zip(numbers.tolist(), order.split(counts.tolist()), strict=True):
            gathered.index_copy_(0, targets, self._shards[number].index_select(0, rows[targets]))
        return gathered


class RowCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: set[Path] = set()
        self._shards: list[Path] = []
        self._places: dict[bytes, int] = {}  # shard << 32 | row

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def refresh(self) -> None:
        """Take in the shards written since the last call, by this run or another."""
        present = set(self._folder.glob("*.safetensors"))
        if not self._opened <= present:  # someone cleared the cache
            self._opened, self._shards, self._places = set(), [], {}
        for path in sorted(present - self._opened):
            self._opened.add(path)
            try:
                with safe_open(path, "pt") as shard:
                    keys = shard.get_tensor("keys").numpy().tobytes()
            except SafetensorError:
                continue  # cut off: its rows count as missing, and are encoded again
            first = len(self._shards) << 32
            self._shards.append(path)
            for row in range(len(keys) // KEY_BYTES):
                self._places.setdefault(keys[row * KEY_BYTES : (row + 1) * KEY_BYTES], first + row)

    def add(self, keys: Sequence[bytes], rows: Tensor) -> None:
        packed_keys = torch.frombuffer(bytearray(b"".join(keys)), dtype=torch.uint8)
        write_bytes(self._folder / f"{uuid.uuid4().hex}.safetensors", save({"keys": packed_keys, "rows": rows}))

    def rows(self, keys: Sequence[bytes]) -> CachedRows:
        places = torch.tensor([self._places[key] for key in keys], dtype=torch.long)
        # Mapped anew for each request, so that pages count as memory only while their rows are in use.
        needed, shards = (places >> 32).unique(return_inverse=True)
        mapped = [load_file(self._shards[number])["rows"] for number in needed.tolist()]
        return CachedRows(mapped, torch.stack([shards, places & 0xFFFFFFFF], 1))
