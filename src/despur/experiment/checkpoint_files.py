"""Checkpoint files, named as CoOp names them. Ours hold tensors and plain values only, and reading runs no code."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from despur.errors import DespurError
from despur.files import atomic_file
from despur.learners.base import LEARNERS, Learner

BEST = "model-best.pth.tar"
_NUMBERED = re.compile(r"model\.pth\.tar-(\d+)")


class _Inert:
    """Stands in for whatever class or function a file names, such as the optimiser inside CoOp's scheduler."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _folders() -> list[str]:
    kinds: list[type[Learner]] = [Learner, *LEARNERS.values()]
    return sorted({folder for kind in kinds for folder in (kind.checkpoint_folder, kind.original_folder) if folder})


def checkpoint_name(epoch: int) -> str:
    return f"model.pth.tar-{epoch}"


def saved_epochs(run: Path) -> dict[int, Path]:
    """The numbered checkpoints in a run's output folder, in order."""
    paths = (path for folder in _folders() for path in (run / folder).glob("*"))
    return dict(sorted((int(match[1]), path) for path in paths if (match := _NUMBERED.fullmatch(path.name))))


def best_checkpoint(run: Path) -> Path | None:
    return next((run / folder / BEST for folder in _folders() if (run / folder / BEST).is_file()), None)


def find_checkpoint(run: Path, epoch: int | None) -> Path:
    """That of `epoch`; without one the best on validation, or else the last."""
    if epoch is None and (best := best_checkpoint(run)):
        return best
    if not (saved := saved_epochs(run)):
        raise DespurError(f"{run} holds no checkpoint. Train first, or name the training run's output folder.")
    if epoch is not None and epoch not in saved:
        raise DespurError(f"{run} has no checkpoint of epoch {epoch}. Load one of: {', '.join(map(str, saved))}.")
    return saved[max(saved) if epoch is None else epoch]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """One of ours, or one of CoOp's."""
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in foreign]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError, RuntimeError, ValueError, EOFError:
        checkpoint = None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        raise DespurError(f"{path} is damaged, or not a checkpoint of despur or CoOp. Copy it again, or remove it.")
    return checkpoint


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with atomic_file(path) as file:
        torch.save(checkpoint, file)
