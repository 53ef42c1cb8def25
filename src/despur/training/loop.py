"""The training loop, for any module that turns a batch into named losses."""

import math
import time
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor, nn

from despur.errors import DespurError
from despur.terminal import say
from despur.training.batches import Batches
from despur.training.optimiser import Optimiser
from despur.training.parallel import copy_buffers_from_main, data_parallel


def fit(
    method: nn.Module,
    batches: Batches,
    optimiser: Optimiser,
    first_epoch: int = 0,
    after_epoch: Callable[[int], None] = lambda done: None,
    log: Callable[[str], None] = say,
    steps_per_line: int | None = None,
) -> None:
    """Minimise `method(batch)["loss"]`. `after_epoch` gets the number of epochs done.

    The host waits for the device only to write a line: every `steps_per_line` steps, and at the end of an epoch.
    """
    epochs, steps = optimiser.settings.max_epoch, len(batches)
    forward = data_parallel(method)
    started = time.monotonic()
    with torch.random.fork_rng([batches.device] if batches.device.type == "cuda" else []):
        for epoch in range(first_epoch, epochs):
            method.train()
            optimiser.start_epoch(epoch)
            totals: Tensor | float = 0.0
            for step, batch in enumerate(batches.epoch(epoch), 1):
                losses = forward(batch)
                optimiser.step(losses["loss"])
                totals = totals + torch.stack([value.detach().float() for value in losses.values()])
                if step % (steps_per_line or steps) and step < steps:
                    continue
                means = dict(zip(losses, (totals / step).tolist(), strict=True))
                if not math.isfinite(means["loss"]):
                    raise DespurError(f"The loss became {means['loss']} in epoch {epoch + 1}. Lower the learning rate.")
                done = (epoch - first_epoch) * steps + step
                left = (time.monotonic() - started) * ((epochs - first_epoch) * steps - done) / done
                log(
                    f"epoch [{epoch + 1}/{epochs}] batch [{step}/{steps}] "
                    + "".join(f"{name} {mean:.4f} " for name, mean in means.items())
                    + f"lr {optimiser.torch.param_groups[0]['lr']:.4e} eta {timedelta(seconds=round(left))}"
                )
            copy_buffers_from_main(method)
            after_epoch(epoch + 1)
    method.eval()
