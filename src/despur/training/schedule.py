"""Optimiser settings and the learning rate of each epoch. Names and defaults are Dassl's."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from despur.errors import DespurError
from despur.options import Options

_Beta = Annotated[float, Field(ge=0, lt=1)]


class OptimSettings(Options):
    name: Literal["sgd", "adam", "amsgrad", "adamw", "radam", "rmsprop"] = "adam"
    lr: NonNegativeFloat = 3e-4
    weight_decay: NonNegativeFloat = 5e-4
    momentum: NonNegativeFloat = 0.9
    sgd_dampning: float = 0.0  # spelt as in Dassl
    sgd_nesterov: bool = False
    rmsprop_alpha: NonNegativeFloat = 0.99
    adam_beta1: _Beta = 0.9
    adam_beta2: _Beta = 0.999
    max_epoch: PositiveInt = 10
    lr_scheduler: Literal["single_step", "multi_step", "cosine"] = "single_step"
    stepsize: tuple[int, ...] = (-1,)
    gamma: NonNegativeFloat = 0.1
    warmup_epoch: int = -1
    warmup_type: Literal["linear", "constant"] = "linear"
    warmup_cons_lr: NonNegativeFloat = 1e-5
    warmup_min_lr: NonNegativeFloat = 1e-5
    warmup_recount: bool = True

    @model_validator(mode="after")
    def _nesterov_can_work(self) -> Self:
        if self.sgd_nesterov and (self.sgd_dampning or not self.momentum):
            raise DespurError("sgd_nesterov needs some momentum and no dampening. Change those, or turn it off.")
        return self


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
