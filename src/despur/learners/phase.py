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
from despur.training.trackers import Track

_POINTS_AN_EPOCH = 20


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
    track: Track = lambda values, step: None

    def __post_init__(self) -> None:
        self._steps: list[dict[str, Tensor]] = []  # of this epoch, left on the device until it ends
        self.objective.register_forward_hook(
            lambda _, __, terms: self._steps.append({name: term.detach() for name, term in terms.items()})
        )

    def end_epoch(self, done: int) -> float | None:
        """Returns the figure on validation images, if there is one."""
        if self._steps:
            self._note_curves(first_step=(done - 1) * len(self.batches))
        self.learner.end_epoch(done, self.optimiser.settings.max_epoch)
        if (result := self.validate()) is not None:
            self.track({"validation": result}, done * len(self.batches))
        return result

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

    def _note_curves(self, first_step: int) -> None:
        names, rate = list(self._steps[0]), self.optimiser.torch.param_groups[0]["lr"]
        table = torch.stack([torch.stack([step[name] for step in self._steps]).float() for name in names], 1).cpu()
        self._steps.clear()
        self.losses.append(float(table[:, names.index("loss")].mean()))
        for steps in torch.arange(len(table)).chunk(_POINTS_AN_EPOCH):
            means = dict(zip(names, table[steps].mean(0).tolist(), strict=True))
            self.track(means | {"lr": rate}, first_step + int(steps[-1]) + 1)
