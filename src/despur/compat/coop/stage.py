"""One stretch of training and its checkpoints. Our loop and Dassl's both run these."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from despur.compat.coop.checkpoints import (
    BEST,
    best_checkpoint,
    checkpoint_name,
    read_checkpoint,
    saved_epochs,
    write_checkpoint,
)
from despur.compat.coop.model import Model
from despur.compat.coop.record import TRAINING_IMAGES, Record, differences, run_outputs
from despur.errors import DespurError
from despur.experiment.changes import keep_changes
from despur.files import write_bytes
from despur.learners.objective import Objective
from despur.training.batches import Batches
from despur.training.optimiser import Optimiser
from despur.training.parallel import is_main, wait_for_all


@dataclass
class Stage:
    model: Model
    method: Objective
    batches: Batches
    optimiser: Optimiser
    run_folder: Path
    subfolder: str
    record: Record
    class_names: tuple[str, ...]
    log: Callable[[str], None]
    # Runs after each epoch. If it gives a figure, the epoch with the highest is kept as the best.
    validate: Callable[[], float | None] = lambda: None
    best_result: float = -math.inf

    @property
    def folder(self) -> Path:
        return self.run_folder / self.subfolder

    def resume(self, other_run: Path | None = None) -> int:
        """Take up this run's latest checkpoint, or else the other run's. Returns the number of epochs done."""
        source = other_run / self.subfolder if other_run and not saved_epochs(self.folder) else self.folder
        saved = saved_epochs(source)
        wait_for_all()
        if not saved:
            return 0
        path = saved[max(saved)]
        checkpoint = read_checkpoint(path)
        if "record" not in checkpoint:
            raise DespurError(
                f"{path} cannot be resumed here. To start from its weights, set MODEL.INIT_WEIGHTS to it."
            )
        if changed := differences(checkpoint["record"], self.record):
            raise DespurError(
                f"{path} comes from another configuration ({changed}). Use another output folder, or delete that one."
            )
        if TRAINING_IMAGES not in checkpoint["record"]:
            self.log(f"{path} knows its images by name alone. If their content has changed, use another output folder.")
        self.model.learner.load_state_dict(checkpoint["state_dict"])
        self.optimiser.load_state_dict(checkpoint["optimizer"])
        if self.method.group_loss is not None:
            self.method.group_loss.load_state_dict(checkpoint["group_loss"])
        self.best_result = checkpoint["best_result"]
        if source != self.folder and is_main():
            with run_outputs(self.folder / self.model.folder_name).writing("set aside") as into:
                for kept in filter(None, (best_checkpoint(source), path)):
                    write_bytes(into / kept.name, kept.read_bytes())
        wait_for_all()
        self.log(f"Resuming from {path}: {checkpoint['epoch']} of {self.optimiser.settings.max_epoch} epochs are done")
        return int(checkpoint["epoch"])

    def end_epoch(self, done: int) -> None:
        """Every epoch is saved, so that a kill costs one at most. TRAIN.CHECKPOINT_FREQ says which ones stay."""
        result = self.validate()
        if result is not None and result > self.best_result:
            self.best_result = result
            self.save(self.folder, BEST, done, result)
        self.save(self.folder, checkpoint_name(done), done, result)
        period = self.model.settings.epochs_per_kept_checkpoint
        for epoch, path in saved_epochs(self.folder).items():
            if is_main() and epoch < done and (period <= 0 or epoch % period):
                run_outputs(path.parent).remove(path.name)
        wait_for_all()

    def save(self, folder: Path, name: str, done: int, result: float | None = None) -> None:
        if not is_main():
            return
        weights = self.model.learner.state_dict()
        if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
            raise DespurError(f"The weights overflowed in epoch {done}. Lower OPTIM.LR, and use a new output folder.")
        checkpoint: dict[str, Any] = {
            "state_dict": weights,
            "epoch": done,
            "optimizer": self.optimiser.state_dict(),
            "scheduler": None,
            "val_result": result,
            "best_result": self.best_result,
            "group_loss": None if self.method.group_loss is None else self.method.group_loss.state_dict(),
            "classes": list(self.class_names),
            "record": self.record,
        }
        with run_outputs(folder / self.model.folder_name).writing("set aside") as into:
            write_checkpoint(into / name, checkpoint)
        keep_changes(self.run_folder)
