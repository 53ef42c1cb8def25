"""Many small heads, trained side by side by SGD in one matrix product.

The gradients are written out: at this size, autograd and `torch.optim` cost several times the arithmetic.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.survey import SQUARED_LENGTH, Schema

# A bias's input is 1, against rows of squared length 512: without this it would barely move.
BIAS_LR_SCALE = 32
_ALL = slice(None)


class Heads:
    def __init__(self, count: int, schema: Schema, config: GroupDROConfig, device: torch.device) -> None:
        self.config = config
        self.scale, self.shift = schema.scale.to(device), schema.shift.to(device)
        widths = [len(schema.scale), *([config.hidden_dim] if config.hidden_dim else []), len(schema.classes)]
        self._shapes = [(count, out, size) for into, out in pairwise(widths) for size in (into, 1)]
        # One flat tensor each, so that the update is three operations however many layers there are.
        self.parameters = torch.zeros(sum(map(math.prod, self._shapes)), device=device)
        self._velocity = torch.zeros_like(self.parameters)
        self.layers, self._layer_velocities = self._split(self.parameters), self._split(self._velocity)
        if config.hidden_dim:
            # All start alike, so that their mean is as good as each.
            for (weight, _), inputs in zip(self.layers, (SQUARED_LENGTH, config.hidden_dim), strict=True):
                weight.copy_(torch.randn(weight.shape[1:]) / math.sqrt(3 * inputs))

    def forward(self, embeddings: Tensor, training: bool = False, heads: slice = _ALL) -> Tensor:
        """Log-probabilities [heads, classes, rows]."""
        self._inputs = torch.addcmul(self.shift, embeddings, self.scale)
        weight, bias = (part[heads] for part in self.layers[0])
        outputs = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), self._inputs.T).view(*weight.shape[:2], -1)
        if self.config.hidden_dim:
            self._gate = (outputs > 0).float()
            if training and (dropout := self.config.dropout):
                self._gate *= (torch.rand(outputs.shape[1:]) >= dropout).to(outputs.device) / (1 - dropout)
            self._hidden = outputs.mul_(self._gate)
            weight, bias = (part[heads] for part in self.layers[1])
            outputs = torch.baddbmm(bias, weight, self._hidden)
        return outputs.log_softmax(1)

    def step(self, gradient: Tensor) -> None:
        """From the loss's gradient in the logits of the latest `forward`."""
        config = self.config
        self._velocity.mul_(config.momentum).add_(self.parameters, alpha=config.weight_decay)
        if config.hidden_dim:
            weight_velocity, bias_velocity = self._layer_velocities[1]
            weight_velocity.baddbmm_(gradient, self._hidden.mT)
            bias_velocity.add_(gradient.sum(2, keepdim=True), alpha=BIAS_LR_SCALE)
            gradient = (self.layers[1][0].mT @ gradient).mul_(self._gate)
        weight_velocity, bias_velocity = self._layer_velocities[0]
        weight_velocity.flatten(0, 1).addmm_(gradient.flatten(0, 1), self._inputs)
        bias_velocity.add_(gradient.sum(2, keepdim=True), alpha=BIAS_LR_SCALE)
        self.parameters.sub_(self._velocity, alpha=config.lr)

    def averaged(self, count: int) -> nn.Module:
        """An ordinary module on the CPU, from raw embeddings to the mean logits of the first `count` heads."""
        layers = [(weight[:count].cpu(), bias[:count, :, 0].cpu()) for weight, bias in self.layers]
        weight, bias = layers[0]
        weight, bias = weight * self.scale.cpu(), bias + weight @ self.shift.cpu()
        if not self.config.hidden_dim:
            return _linear(weight.mean(0), bias.mean(0))
        last_weight, last_bias = layers[1]
        last = _linear(last_weight.transpose(0, 1).flatten(1) / count, last_bias.mean(0))
        return nn.Sequential(_linear(weight.flatten(0, 1), bias.flatten()), nn.ReLU(), last)

    def _split(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        parts = flat.split([math.prod(shape) for shape in self._shapes])
        views = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer
