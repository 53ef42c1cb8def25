"""Modules whose weights move with them, but stand in neither `parameters()` nor `state_dict()`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn


def keep_frozen(module: nn.Module, device: torch.device, **weights: Tensor) -> None:
    for name, weight in weights.items():
        module.register_buffer(name, weight.detach().to(device).contiguous(), persistent=False)


def own_copy[AnyModule: nn.Module](module: AnyModule) -> AnyModule:
    """To move or rewire without touching `module`. The frozen weights are shared, so it takes no memory."""
    return deepcopy(module, {id(buffer): buffer for buffer in module.buffers()})


@contextmanager
def computing_in(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    if dtype == torch.float32 or not torch.amp.is_autocast_available(device.type):
        yield
        return
    with torch.autocast(device.type, dtype):
        yield


class StockModule(nn.Module):
    """A library's own module, frozen, less the parts named in `without`. It computes in `dtype` and returns fp32."""

    def __init__(
        self, module: nn.Module, device: torch.device, dtype: torch.dtype, without: Iterable[nn.Module] = ()
    ) -> None:
        super().__init__()
        replacements: dict[int, Any] = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
        self.module: Any = deepcopy(module, replacements | {id(part): nn.Identity() for part in without}).eval()
        self.dtype = dtype
        for part in self.module.modules():
            weights = dict(part.named_parameters(recurse=False)) | dict(part.named_buffers(recurse=False))
            for name in weights:
                delattr(part, name)
            keep_frozen(part, device, **weights)

    def train(self, mode: bool = True) -> Self:
        """Batch norms and dropout stay as they are at test time."""
        self.training = mode
        return self

    def forward(self, x: Tensor) -> Tensor:
        with computing_in(x.device, self.dtype):
            return self.compute(x).float()

    def compute(self, x: Tensor) -> Tensor:
        return self.module(x)
