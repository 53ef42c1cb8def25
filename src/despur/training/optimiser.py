"""One gradient step: the torch optimiser, its schedule and, for fp16, loss scaling."""

from typing import Any

import torch
from torch import Tensor, nn, optim

from despur.training.schedule import OptimSettings, learning_rate


class Optimiser:
    """A learner that defines `parameter_groups()` may give each group an `lr_scale`."""

    def __init__(self, learner: nn.Module, settings: OptimSettings, fp16: bool = False) -> None:
        trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
        groups = getattr(learner, "parameter_groups", lambda: [{"params": trained}])()
        self.settings = settings
        self.torch = _torch_optimiser(groups, settings, fp16)
        self._scaler = torch.amp.GradScaler(trained[0].device.type, enabled=fp16)

    def start_epoch(self, epoch: int) -> None:
        for group in self.torch.param_groups:
            group["lr"] = learning_rate(self.settings, epoch) * group.get("lr_scale", 1.0)

    def step(self, loss: Tensor) -> None:
        self.torch.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.torch)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {**self.torch.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.torch.load_state_dict(state)
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _torch_optimiser(groups: list[dict[str, Any]], settings: OptimSettings, fp16: bool) -> optim.Optimizer:
    """Fused where torch has that: it is faster, and skips a step that overflowed without asking the host."""
    shared: dict[str, Any] = {"params": groups, "lr": settings.lr, "weight_decay": settings.weight_decay}
    betas = settings.adam_beta1, settings.adam_beta2
    match settings.name:
        case "sgd":
            # Fused SGD leaves its momentum uninitialised if it skips the first step, as fp16 often makes it.
            shared |= {"dampening": settings.sgd_dampning, "nesterov": settings.sgd_nesterov, "fused": not fp16}
            return optim.SGD(**shared, momentum=settings.momentum)
        case "adam" | "amsgrad":
            return optim.Adam(**shared, betas=betas, amsgrad=settings.name == "amsgrad", fused=True)
        case "adamw":
            return optim.AdamW(**shared, betas=betas, fused=True)
        case "radam":
            return optim.RAdam(**shared, betas=betas, decoupled_weight_decay=True)
        case "rmsprop":
            return optim.RMSprop(**shared, momentum=settings.momentum, alpha=settings.rmsprop_alpha)
