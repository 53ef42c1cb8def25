"""A phase's checkpoints. Every epoch is saved, so that a kill costs one at most."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from despur.errors import DespurError
from despur.experiment.changes import keep_changes
from despur.experiment.checkpoint_files import (
    BEST,
    best_checkpoint,
    checkpoint_name,
    read_checkpoint,
    saved_epochs,
    write_checkpoint,
)
from despur.experiment.ownership import Outputs
from despur.files import write_bytes
from despur.learners.base import Learner
from despur.learners.phase import Phase
from despur.training.parallel import is_main, wait_for_all

Record = dict[str, Any]  # what was trained, and how, by names that users understand


def differences(saved: Record, current: Record, keys: Iterable[str] | None = None) -> str:
    """In words; empty if there are none. A key that only one side knows is no difference."""
    changed = [key for key in keys or current if key in saved and saved[key] != current[key]]
    listed = "; ".join(f"{key}: {saved[key]!r} there, {current[key]!r} now" for key in changed[:3])
    return listed + (f"; and {len(changed) - 3} more" if len(changed) > 3 else "")


@dataclass
class Checkpoints:
    phase: Phase
    out: Path
    subfolder: Path
    record: Record
    log: Callable[[str], None]
    epochs_per_kept: int = 0  # beside the last
    command: str = "despur"
    read_record: Callable[[Path, Record], Record] = lambda path, checkpoint: checkpoint["record"]

    @property
    def folder(self) -> Path:
        return self.out / self.subfolder

    def resume(self, other_out: Path | None = None) -> int:
        """Take up the latest checkpoint, or else that of the other run. Returns the number of epochs done."""
        source = other_out / self.subfolder if other_out and not saved_epochs(self.folder) else self.folder
        saved = saved_epochs(source)
        wait_for_all()
        if not saved:
            return 0
        path = saved[max(saved)]
        checkpoint = read_checkpoint(path)
        if changed := differences(self.read_record(path, checkpoint), self.record):
            raise DespurError(
                f"{path} comes from another configuration ({changed}). Use another output folder, or delete that one."
            )
        self.phase.load_state_dict(checkpoint)
        if source != self.folder and is_main():
            with self._files(self.folder).writing("set aside") as into:
                for kept in filter(None, (best_checkpoint(source), path)):
                    write_bytes(into / kept.name, kept.read_bytes())
        wait_for_all()
        epochs = self.phase.optimiser.settings.max_epoch
        self.log(f"Resuming from {path}: {checkpoint['epoch']} of {epochs} epochs are done")
        return int(checkpoint["epoch"])

    def end_epoch(self, done: int) -> None:
        result = self.phase.end_epoch(done)
        if result is not None and result > self.phase.best_result:
            self.phase.best_result = result
            self.save(self.folder, BEST, done, result)
        self.save(self.folder, checkpoint_name(done), done, result)
        for epoch, path in saved_epochs(self.folder).items():
            if is_main() and epoch < done and (self.epochs_per_kept <= 0 or epoch % self.epochs_per_kept):
                Outputs(path.parent, self.command).remove(path.name)
        wait_for_all()

    def restore_best(self) -> None:
        if path := best_checkpoint(self.folder):
            checkpoint = read_checkpoint(path)
            self.phase.learner.load_state_dict(checkpoint["state_dict"])
            self.log(f"Loaded {path} (epoch {checkpoint['epoch']})")

    def save(self, folder: Path, name: str, done: int, result: float | None = None) -> None:
        if not is_main():
            return
        state = self.phase.state_dict()
        if not all(torch.isfinite(tensor).all() for tensor in state["state_dict"].values()):
            raise DespurError(
                f"The weights overflowed in epoch {done}. Lower the learning rate, in a new output folder."
            )
        with self._files(folder).writing("set aside") as into:
            write_checkpoint(into / name, state | {"epoch": done, "val_result": result, "record": self.record})
        keep_changes(self.out)

    def _files(self, folder: Path) -> Outputs:
        learner = self.phase.learner
        # Another program ignores weights that it does not know, so only what it can evaluate goes where it looks.
        return Outputs(
            folder / (learner.checkpoint_folder if learner.erasure is None else Learner.checkpoint_folder), self.command
        )
