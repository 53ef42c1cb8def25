"""Optimiser settings and the learning rate of each epoch. Names and defaults are Dassl's."""

import math
from dataclasses import dataclass
from typing import Literal

from despur.errors import DespurError


@dataclass(frozen=True)
class OptimSettings:
    name: Literal["sgd", "adam", "amsgrad", "adamw", "radam", "rmsprop"] = "adam"
    lr: float = 3e-4
    weight_decay: float = 5e-4
    momentum: float = 0.9
    sgd_dampning: float = 0.0  # spelt as in Dassl
    sgd_nesterov: bool = False
    rmsprop_alpha: float = 0.99
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    max_epoch: int = 10
    lr_scheduler: Literal["single_step", "multi_step", "cosine"] = "single_step"
    stepsize: tuple[int, ...] = (-1,)
    gamma: float = 0.1
    warmup_epoch: int = -1
    warmup_type: Literal["linear", "constant"] = "linear"
    warmup_cons_lr: float = 1e-5
    warmup_min_lr: float = 1e-5
    warmup_recount: bool = True

    def __post_init__(self) -> None:
        for name in ("lr", "weight_decay", "momentum", "rmsprop_alpha", "gamma", "warmup_cons_lr", "warmup_min_lr"):
            if not getattr(self, name) >= 0:
                raise DespurError(f"{name} is {getattr(self, name)}. Use 0 or more.")
        for name in ("adam_beta1", "adam_beta2"):
            if not 0 <= getattr(self, name) < 1:
                raise DespurError(f"{name} is {getattr(self, name)}. Use 0 or more, and less than 1.")
        if self.max_epoch < 1:
            raise DespurError(f"max_epoch is {self.max_epoch}. Use 1 or more.")
        if self.sgd_nesterov and (self.sgd_dampning or not self.momentum):
            raise DespurError("sgd_nesterov needs some momentum and no dampening. Change those, or turn it off.")


def learning_rate(settings: OptimSettings, epoch: int) -> float:
    """A function of the epoch (from 0) alone, so a resumed run has no scheduler state to lose."""
    warmup = max(settings.warmup_epoch, 0)
    if epoch < warmup:
        if settings.warmup_type == "constant":
            return settings.warmup_cons_lr
        return settings.lr * epoch / warmup if epoch else settings.warmup_min_lr
    if settings.warmup_recount:
        return settings.lr * _decay(settings, epoch - warmup)
    return settings.lr * _decay(settings, epoch) / _decay(settings, warmup)


def _decay(settings: OptimSettings, epochs: int) -> float:
    if settings.lr_scheduler == "cosine":
        return (1 + math.cos(math.pi * epochs / settings.max_epoch)) / 2
    if settings.lr_scheduler == "multi_step":
        return settings.gamma ** sum(0 <= milestone <= epochs for milestone in settings.stepsize)
    period = settings.stepsize[-1] if settings.stepsize else 0
    return settings.gamma ** (epochs // period) if period > 0 else 1.0
