"""What a trainer of one's own needs to run in Dassl on today's torch."""

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from despur.compat.coop.config import flatten, typed_values
from despur.compat.coop.log import MAPLE_END_OF_TRAINING
from despur.training.schedule import OptimSettings, learning_rate


class CurrentTorch:
    """List it before the trainer among the bases.

    Dassl's warm-up scheduler passes an argument that torch has dropped, and its state holds an object that torch no
    longer unpickles. This one gives the same rates, and checkpoints that load.
    """

    cfg: Any
    _scheds: dict[str, Any]

    def build_model(self) -> None:
        given, self.cfg = self.cfg, self.cfg.clone()
        self.cfg.OPTIM["WARMUP_EPOCH"] = 0
        try:
            super().build_model()  # type: ignore[misc]
        finally:
            self.cfg = given
        if given.OPTIM.WARMUP_EPOCH <= 0:
            return
        values = typed_values(flatten(given.OPTIM, "OPTIM."))
        settings = OptimSettings(**{name: values[f"OPTIM.{name.upper()}"] for name in OptimSettings.model_fields})
        # By the old scheduler's identity, since models may share one, and trainers keep theirs in an attribute.
        new = {id(old): _scheduler(old.optimizer, settings) for old in self._scheds.values() if old is not None}
        for holder in (self._scheds, vars(self)):
            holder.update({name: new[id(old)] for name, old in holder.items() if id(old) in new})

    def after_train(self) -> None:
        print(MAPLE_END_OF_TRAINING)
        super().after_train()  # type: ignore[misc]


def _scheduler(optimiser: Optimizer, settings: OptimSettings) -> LambdaLR:
    def factor(own: OptimSettings) -> Callable[[int], float]:
        return lambda epoch: learning_rate(own, epoch) / (own.lr or 1)

    return LambdaLR(optimiser, [factor(settings.changed(lr=group["initial_lr"])) for group in optimiser.param_groups])
