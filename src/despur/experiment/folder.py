"""A run's output folder: which stages are up to date, and which files are the user's own."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from despur.errors import DespurError
from despur.experiment.changes import changing
from despur.experiment.ownership import digest, digest_of, is_users, replace
from despur.files import read_json, write_json

FORMAT_VERSION = 2
RECORD = "run.json"


def read_record(path: Path) -> dict[str, Any]:
    empty: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": None, "settings": {}, "stages": {}}
    if not (path / RECORD).exists():
        return empty
    record = read_json(path / RECORD)
    if not isinstance(record, dict) or not {"format_version", "settings"} <= record.keys():
        raise DespurError(f"{path / RECORD} is not despur's record of a run. Move it away, or choose another folder.")
    if record["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise DespurError(f"{path / RECORD} is not from this version of despur. Upgrade, or choose another folder.")
    return empty | (_migrated(record, path) if record["format_version"] == 1 else record)


def _migrated(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """Version 1 knows the model by its folder's digest, and not by each file's."""
    written = record.get("stages", {}).get("train", {}).get("written", {})
    if (versions := written.pop("model", None)) and not is_users(path / "model", versions):
        written.update({f"model/{file.name}": [digest(file)] for file in path.glob("model/[!.]*")})
    return record | {"format_version": FORMAT_VERSION}


class RunFolder:
    """Use it inside `locked`, which takes back all that a refused command did."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = read_record(path)

    def save(self) -> None:
        with changing(self.path) as changes:
            changes.will_write(self.path / RECORD)
            write_json(self.path / RECORD, self.record)

    def is_users(self, stage: str, name: str) -> bool:
        """Whether the file is there, and is not as the stage wrote it."""
        return is_users(self.path / name, self.record["stages"].get(stage, {}).get("written", {}).get(name, []))

    def update(
        self,
        stage: str,
        inputs: object,
        outputs: Sequence[str],
        make: Callable[[Path], None],
        editable: bool = True,
        costly: bool = False,
        redo: bool = False,
    ) -> None:
        """Unless the stage is up to date, have `make` write its `outputs` (glob patterns) aside, and move them in.

        What the user changed stays in place if it is `editable`. Otherwise it may as well be damaged, so it is set
        aside and made again. Once a `costly` stage is made, a later refusal no longer takes anything back to before it.
        """
        entry = self.record["stages"].setdefault(stage, {"inputs": None, "written": {}})
        key, written = digest_of(inputs), entry["written"]
        found = ((digest(self.path / name), versions) for name, versions in written.items())
        is_whole = all(content and (editable or content in ours) for content, ours in found)
        if entry["inputs"] == key and is_whole and not redo:
            return
        with changing(self.path) as changes:
            staging = changes.spare_path()
            staging.mkdir()
            make(staging)
            paths = (path for pattern in outputs for path in staging.glob(pattern))
            made = {path.relative_to(staging).as_posix(): [content] for path in paths if (content := digest(path))}
            # Until the move is over, the old and the new version both count as ours: a kill may leave either.
            entry["inputs"] = None
            for name, versions in made.items():
                written.setdefault(name, []).extend(versions)
            self.save()
            for name, versions in written.items():
                target = self.path / name
                if target.parent.resolve().is_relative_to(self.path.resolve()):
                    replace(changes, target, staging / name, versions, "keep" if editable else "set aside")
                    changes.remove_if_empty(target.parent)
            entry.update(inputs=key, written=made)
            self.save()
            if costly:
                changes.keep()
