"""The rule for every command that writes: despur replaces or deletes only what it wrote and nobody has edited."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Literal

from despur.errors import DespurError
from despur.experiment.changes import Changes, changing
from despur.files import write_text
from despur.terminal import say

# What becomes of a user's file that is in the way.
InTheWay = Literal["keep", "set aside", "refuse"]


def digest(path: Path) -> str | None:
    """Of a file, or of the visible files below a folder. None where there is nothing."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    parts = {child.name: digest(child) for child in path.glob("[!.]*")}
    return digest_of(parts) if any(parts.values()) else None


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def is_users(path: Path, written: Collection[str]) -> bool:
    """Whether something is there other than one of the versions that despur wrote, given by their digests."""
    if path.is_symlink():
        return True
    if not path.is_dir():
        return path.exists() and digest(path) not in written
    has_hidden = any(not each.name.startswith((".DS_Store", "._")) for each in path.rglob(".*"))  # Finder's aside
    return has_hidden or digest(path) not in (None, *written)


def replace(changes: Changes, target: Path, new: Path, written: Collection[str], in_the_way: InTheWay) -> None:
    """Put `new` at `target`. Where there is no `new`, only clear the place."""
    if is_users(target, written):
        if in_the_way == "refuse":
            raise _refusal(target, "despur")
        if in_the_way == "keep":
            say(f"Kept your version of {target}. Delete it to have it made again.")
            return
        aside = next(path for n in count(1) if not lexists(path := target.with_name(f"edited-{n}-{target.name}")))
        changes.move(target, aside)
        say(f"{target} is not as despur wrote it, and is kept as {aside.name}.")
    elif target.exists():
        # A rename, so that a kill cannot leave half a folder, which would look like an edit.
        changes.move(target, changes.spare_path())
    if new.exists():
        changes.move(new, target, stays=lambda: is_users(target, written))  # it may be edited while the run goes on


@dataclass(frozen=True)
class Outputs:
    """What one command writes into a folder. A hidden mark beside each file holds its digest."""

    folder: Path
    command: str

    def check(self, *names: str) -> None:
        """Refuse before the work what would be refused after it."""
        for name in names:
            path, written = self.folder / name, self._written(name)
            if is_users(path, written) or (path.exists() and not written):
                raise _refusal(path, self.command)

    @contextmanager
    def writing(self, in_the_way: InTheWay = "refuse") -> Iterator[Path]:
        """Yields an empty folder. What is written there then takes the place of its namesake."""
        with changing(self.folder) as changes:
            staging = changes.spare_path()
            staging.mkdir()
            yield staging
            for new in sorted(staging.iterdir()):
                # Until the move is over, the old and the new version both count as ours: a kill may leave either.
                written = [*self._written(new.name), str(digest(new))]
                changes.will_write(self._mark(new.name))
                self._note(new.name, written)
                replace(changes, self.folder / new.name, new, written, in_the_way)
                self._note(new.name, written[-1:])

    def remove(self, name: str) -> None:
        """Unless it is the user's."""
        if not is_users(self.folder / name, self._written(name)):
            (self.folder / name).unlink(missing_ok=True)
            self._mark(name).unlink(missing_ok=True)

    def _mark(self, name: str) -> Path:
        return self.folder / f".{name}.digest"

    def _note(self, name: str, written: list[str]) -> None:
        write_text(self._mark(name), f"{' '.join(written)}\n{self.command}")

    def _written(self, name: str) -> list[str]:
        if not self._mark(name).is_file():
            return []
        digests, _, command = self._mark(name).read_text(errors="replace").partition("\n")
        return digests.split() if command in (self.command, "") else []


def _refusal(path: Path, command: str) -> DespurError:
    return DespurError(f"{path} exists, and is not as {command} wrote it. Move it away, or name another output.")
