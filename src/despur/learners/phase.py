"""One stretch of training by steps, with all that is needed to carry it on exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from despur.learners.base import Learner
from despur.learners.objective import Objective
from despur.training.batches import Batches
from despur.training.optimiser import Optimiser


@dataclass
class Phase:
    name: str  # "erm" before blur-flip, "refit" on the held-out images too, and empty for the main one
    objective: Objective
    batches: Batches
    optimiser: Optimiser
    contents: dict[str, Any]  # digests of what it learns from beside the images, by a name that users understand
    key: str  # a digest of everything that shapes its result
    # Runs after each epoch. If it gives a figure, the epoch with the highest is the one kept.
    validate: Callable[[], float | None] = lambda: None
    best_result: float = -math.inf
    losses: list[float] = field(default_factory=list)  # each epoch's mean

    def __post_init__(self) -> None:
        self._step_losses: list[Tensor] = []
        self.objective.register_forward_hook(lambda _, __, terms: self._step_losses.append(terms["loss"].detach()))

    def end_epoch(self, done: int) -> float | None:
        """Returns the figure on validation images, if there is one."""
        self.losses += [float(torch.stack(self._step_losses).mean())] if self._step_losses else []
        self._step_losses.clear()
        self.learner.end_epoch(done, self.optimiser.settings.max_epoch)
        return self.validate()

    @property
    def learner(self) -> Learner:
        return self.objective.learner

    def state_dict(self) -> dict[str, Any]:
        """Under the names that Dassl's checkpoints have."""
        group_loss = self.objective.group_loss
        return {
            "state_dict": self.learner.state_dict(),
            "optimizer": self.optimiser.state_dict(),
            "scheduler": None,
            "best_result": self.best_result,
            "group_loss": None if group_loss is None else group_loss.state_dict(),
            "classes": list(self.learner.task.dataset.class_names),
            "losses": self.losses,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["state_dict"])
        self.optimiser.load_state_dict(state["optimizer"])
        if self.objective.group_loss is not None:
            self.objective.group_loss.load_state_dict(state["group_loss"])
        self.best_result, self.losses = state["best_result"], state.get("losses", [])
