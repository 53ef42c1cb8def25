"""Any `nn.Module`. despur only ever runs a copy."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import save_model
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from despur.errors import DespurError
from despur.extras import first_line
from despur.own_model.formats.base import OwnModel
from despur.training.logistic import Linear

aten = torch.ops.aten
# The places of the input and of the weights among each one's arguments
_PRODUCTS = {aten.addmm: (1, 2), aten.mm: (0, 1), aten.linear: (0, 1), aten.convolution: (0, 1), aten.conv2d: (0, 1)}


class ModuleModel(OwnModel):
    file_name = "model.safetensors"

    def __init__(self, module: nn.Module, name: str, device: torch.device | None = None) -> None:
        """Without `device`, it runs where it is."""
        self.native, self.name, self._device = module, name, device
        self._running: nn.Module | None = None
        self._last: _Product | None = None

    def find_last_layer(self, pixels: Tensor) -> Linear | None:
        self._last = last = self._trace(pixels)[1]
        if last is None:
            return None
        stored, self.has_bias = _stored(self._runner()), bool(last.bias)
        weight = last.matrix(stored).detach().float().cpu()
        return Linear(weight, stored[last.bias].detach().float().cpu().flatten() if last.bias else 0 * weight[:, 0])

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs, last = self._trace(pixels)
        return outputs, last.features.flatten(1).float().cpu() if last else None

    def copy(self, last_layer: Linear | None = None) -> Self:
        twin = copy(self)
        twin.native, twin._running = _deep_copy(self.native), None
        if last_layer and (last := self._last):
            stored = _stored(twin.native)
            with torch.no_grad():
                last.matrix(stored).copy_(last_layer.weight)
                if last.bias:
                    stored[last.bias].copy_(last_layer.bias.view_as(stored[last.bias]))
        return twin

    def save(self, path: Path) -> None:
        """A module's code is the user's, so only its weights can be written."""
        save_model(self.native, str(path))

    def _runner(self) -> nn.Module:
        if self._running is None:
            self._running = _deep_copy(self.native).to(self._device)
            with suppress(NotImplementedError):  # an exported program keeps the mode that it was exported in
                self._running.eval()
        return self._running

    def _trace(self, pixels: Tensor) -> tuple[Tensor, _Product | None]:
        module = self._runner()
        stored = _stored(module)
        if like := [each for each in stored.values() if each.is_floating_point()][:1]:
            pixels = pixels.to(like[0].device, like[0].dtype if pixels.is_floating_point() else None)
        with torch.no_grad(), _LastProduct(stored) as watcher:
            outputs = _logits_in(module(pixels))
        return outputs.flatten(1).float().cpu() if outputs.dim() > 1 else outputs[:, None].float().cpu(), watcher.last


@dataclass
class _Product:
    features: Tensor
    weight: str
    is_transposed: bool  # it is stored as [dim, classes]
    classes: int
    bias: str | None = None

    def matrix(self, stored: Mapping[str, Tensor]) -> Tensor:
        """[classes, dim], a view"""
        weight = stored[self.weight]
        return weight.T if self.is_transposed else weight.squeeze(tuple(range(2, weight.dim())))


class _LastProduct(TorchDispatchMode):
    """Watches operators, and not layers, so that functional code, scripts and exported graphs are all seen alike."""

    def __init__(self, stored: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._stored, self._names = stored, {_address(each): name for name, each in stored.items()}
        self.last: _Product | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in _PRODUCTS:
            features, used = (args[place] for place in _PRODUCTS[func.overloadpacket])
            name, self.last = self._name_of(used), None
            if name and self._stored[name].dim() == used.dim() and used.shape[2:].numel() == 1:
                is_product = func.overloadpacket in (aten.addmm, aten.mm)
                is_transposed = is_product and used.stride() == self._stored[name].stride()
                self.last = _Product(features, name, is_transposed, used.shape[is_product])
        if self.last and func.overloadpacket in (*_PRODUCTS, aten.add, aten.add_):
            for name in filter(None, map(self._name_of, args)):
                if name != self.last.weight and self._stored[name].numel() == self.last.classes:
                    self.last.bias = name
        return func(*args, **(kwargs or {}))

    def _name_of(self, argument: object) -> str | None:
        return self._names.get(address) if (address := _address(argument)) else None


def _address(tensor: object) -> tuple[int, int] | None:
    """The same for a tensor and its transpose. Quantised and sparse ones have none."""
    if isinstance(tensor, Tensor) and type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided:
        return tensor.data_ptr(), tensor.numel()
    return None


def _stored(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _deep_copy(module: nn.Module) -> nn.Module:
    # A result that a layer kept from a training step is part of a graph, which cannot be copied.
    kept = (each for part in module.modules() for each in vars(part).values() if isinstance(each, Tensor))
    try:
        return deepcopy(module, {id(each): each.detach().clone() for each in kept if not each.is_leaf})
    except Exception as error:  # whatever the user's attributes raise
        raise DespurError(
            f"The model cannot be copied ({first_line(error)}), and despur never runs your own object. "
            "Remove the attribute that copy.deepcopy fails on, or export the model to ONNX."
        ) from error


def _logits_in(output: Any) -> Tensor:
    if isinstance(output, Mapping) and output:
        output = output.get("logits", next(iter(output.values())))
    output = getattr(output, "logits", output)
    output = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise DespurError(f"The model returns {kind}. Make it return logits: a float tensor of [images, classes].")
    return output
