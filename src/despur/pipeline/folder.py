"""A run's output folder: which stages are up to date, and which files are the user's own."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from despur.data.folders import OUTPUT_MARKER
from despur.errors import DespurError
from despur.files import read_json, write_json
from despur.terminal import say

FORMAT_VERSION = 1
RECORD = "run.json"
_STAGING = ".staging"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise DespurError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from None
    with lock:
        if not any(path.glob("[!.]*")):
            (path / OUTPUT_MARKER).touch()  # so that it is not taken for a class, if it lies inside the dataset
        yield


def read_record(path: Path) -> dict[str, Any]:
    if not (path / RECORD).exists():
        return {"format_version": FORMAT_VERSION, "data": None, "settings": {}, "stages": {}}
    record = read_json(path / RECORD)
    if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
        raise DespurError(f"{path / RECORD} is not from this version of despur. Upgrade, or choose another folder.")
    return record


def digest(path: Path) -> str | None:
    """Of a file, or of the visible files below a folder. None where there is nothing."""
    if path.is_file():
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    parts = {child.name: digest(child) for child in path.glob("[!.]*")}
    return digest_of(parts) if any(parts.values()) else None


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = read_record(path)

    def save(self) -> None:
        write_json(self.path / RECORD, self.record)

    def is_users(self, stage: str, name: str) -> bool:
        """Whether the file is there, and is not as the stage wrote it."""
        written = self.record["stages"].get(stage, {}).get("written", {})
        return digest(self.path / name) not in [None, *written.get(name, [])]

    def update(
        self, stage: str, inputs: object, outputs: Sequence[str], make: Callable[[Path], None], editable: bool = True
    ) -> None:
        """Unless the stage is up to date, have `make` write its `outputs` (glob patterns) aside, and move them in.

        What the user changed is kept: in place if it is `editable`, and otherwise under another name.
        """
        entry = self.record["stages"].setdefault(stage, {"inputs": None, "written": {}})
        key = digest_of(inputs)
        if entry["inputs"] == key and all(digest(self.path / name) for name in entry["written"]):
            return
        staging = self.path / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        make(staging)
        made = {
            path.relative_to(staging).as_posix(): digest(path) for pattern in outputs for path in staging.glob(pattern)
        }
        # Until the move is over, the old and the new version both count as ours: a kill may leave either.
        entry["inputs"] = None
        for name, content in made.items():
            entry["written"].setdefault(name, []).append(content)
        self.save()
        for name in entry["written"]:
            self._replace(stage, name, staging / name, editable)
        entry.update(inputs=key, written={name: [content] for name, content in made.items() if content})
        self.save()
        shutil.rmtree(staging)

    def _replace(self, stage: str, name: str, new: Path, editable: bool) -> None:
        target = self.path / name
        if not target.parent.resolve().is_relative_to(self.path.resolve()):
            return
        if self.is_users(stage, name):
            if editable:
                say(f"Kept your version of {target}. Delete it to have it made again.")
                return
            aside = target.rename(target.with_name(f"edited-{digest(target)!s:.8}-{target.name}"))
            say(f"Kept your version of {target} as {aside.name}.")
        elif target.exists():
            # A rename first, so that a kill cannot leave half a folder, which would look like an edit.
            target.rename(self.path / _STAGING / f".old-{digest_of(name)}")
        if new.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            new.rename(target)
        elif target.parent.is_dir() and not any(target.parent.iterdir()):
            target.parent.rmdir()
