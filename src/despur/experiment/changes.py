"""A command's changes to a folder, which are taken back if the command is refused."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from despur.data.folders import OUTPUT_MARKER
from despur.errors import DespurError

_LOCK, _SCRATCH = ".despur-lock", ".despur-scratch"


class Changes:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._undo: list[Callable[[], object]] = []

    def spare_path(self) -> Path:
        """On the folder's own disk. Whatever is put there is deleted when the command ends."""
        if not self.scratch.exists():
            self.scratch.mkdir()
            self._undo.append(lambda: shutil.rmtree(self.scratch))
        return self.scratch / uuid.uuid4().hex

    def make_folder(self, path: Path) -> None:
        for folder in (*reversed(path.parents), path):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                self._undo.append(folder.rmdir)

    def remove_if_empty(self, folder: Path) -> None:
        with suppress(OSError):
            folder.rmdir()
            self._undo.append(folder.mkdir)

    def move(self, source: Path, target: Path, stays: Callable[[], bool] = lambda: False) -> None:
        """Nothing may be at `target`. It is not moved back if it `stays`, or if its old place is taken."""
        self.make_folder(target.parent)
        source.rename(target)
        self._undo.append(lambda: stays() or source.exists() or target.rename(source))

    def will_write(self, file: Path) -> None:
        """Call it before a small file is made or changed in place."""
        if file.exists():
            copy = Path(shutil.copy2(file, self.spare_path()))
            self._undo.append(lambda: copy.replace(file.resolve()))
        else:
            self._undo.append(file.unlink)

    def keep(self) -> None:
        self._undo.clear()

    def take_back(self) -> None:
        while self._undo:
            with suppress(OSError):
                self._undo.pop()()


_under_way: dict[Path, Changes] = {}


@contextmanager
def changing(folder: Path) -> Iterator[Changes]:
    """The changes of the command that is at work in `folder`, or else new ones. A DespurError takes them back."""
    if (key := folder.resolve()) in _under_way:
        yield _under_way[key]
        return
    changes = _under_way[key] = Changes(folder / f"{_SCRATCH}-{uuid.uuid4().hex}")
    try:
        changes.make_folder(folder)
        yield changes
    except DespurError:
        changes.take_back()
        raise
    finally:
        del _under_way[key]
        shutil.rmtree(changes.scratch, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One command at a time in the folder. If that command is refused, the folder is left as it was found."""
    outer = Changes(path / _SCRATCH)
    outer.make_folder(path)
    if not (path / _LOCK).exists():
        outer.will_write(path / _LOCK)
    try:
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise DespurError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from None
    try:
        with lock, changing(path) as changes:
            changes.scratch = outer.scratch  # one name, so that what a killed run left there is cleared
            shutil.rmtree(changes.scratch, ignore_errors=True)
            if not any(path.glob("[!.]*")):
                changes.will_write(path / OUTPUT_MARKER)
                (path / OUTPUT_MARKER).touch()  # so that it is not taken for a class, if it lies inside the dataset
            yield
    except DespurError:
        outer.take_back()
        raise


def keep_changes(folder: Path) -> None:
    """After costly work, which a later error must not take back."""
    if changes := _under_way.get(folder.resolve()):
        changes.keep()
