"""The training loop, for any module that turns a batch into named losses."""

import math
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from despur.errors import DespurError
from despur.terminal import say
from despur.training.optimiser import Optimiser
from despur.training.parallel import copy_buffers_from_main, data_parallel


class BatchSource(Protocol):
    @property
    def device(self) -> torch.device: ...

    def __len__(self) -> int:
        """The steps in an epoch. It is only for the log, so a stream may estimate it."""

    def epoch(self, epoch: int) -> Iterable[Any]: ...


def fit(
    method: nn.Module,
    batches: BatchSource,
    optimiser: Optimiser,
    first_epoch: int = 0,
    after_epoch: Callable[[int], None] = lambda done: None,
    log: Callable[[str], None] = say,
    steps_per_line: int | None = None,
    alone: bool = False,
) -> None:
    """Minimise `method(batch)["loss"]`. `after_epoch` gets the number of epochs done.

    The host waits for the device only to write a line: every `steps_per_line` steps, and at the end of an epoch.
    With `alone`, any other processes of a distributed run take no part.
    """
    epochs, steps = optimiser.settings.max_epoch, len(batches)
    forward = method if alone else data_parallel(method)
    started = time.monotonic()

    def write_line(epoch: int, step: int, names: Iterable[str], totals: Tensor) -> None:
        means = dict(zip(names, (totals / step).tolist(), strict=True))
        if not math.isfinite(means["loss"]):
            raise DespurError(f"The loss became {means['loss']} in epoch {epoch + 1}. Lower the learning rate.")
        done = (epoch - first_epoch) * steps + step
        left = (time.monotonic() - started) * max((epochs - first_epoch) * steps - done, 0) / done
        log(
            f"epoch [{epoch + 1}/{epochs}] batch [{step}/{steps}] "
            + "".join(f"{name} {mean:.4f} " for name, mean in means.items())
            + f"lr {optimiser.torch.param_groups[0]['lr']:.4e} eta {timedelta(seconds=round(left))}"
        )

    with torch.random.fork_rng([batches.device] if batches.device.type == "cuda" else []):
        for epoch in range(first_epoch, epochs):
            method.train()
            optimiser.start_epoch(epoch)
            totals = torch.zeros(())
            for step, batch in enumerate(batches.epoch(epoch), 1):
                losses = forward(batch)
                optimiser.step(losses["loss"])
                totals = totals + torch.stack([value.detach().float() for value in losses.values()])
                if steps_per_line and step % steps_per_line == 0 and step < steps:
                    write_line(epoch, step, losses, totals)
            write_line(epoch, step, losses, totals)
            if not alone:
                copy_buffers_from_main(method)
            after_epoch(epoch + 1)
    method.eval()
