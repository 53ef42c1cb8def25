"""Many small heads that see the same rows, run side by side in one matrix product."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# The mean squared length of the rows that the heads expect, so that one learning rate suits any embedding.
SQUARED_LENGTH = 512
# What a bias is multiplied by. With the usual 1, it would barely move beside rows of that length.
BIAS_INPUT = math.sqrt(32)


class StackedHeads(nn.Module):
    """Linear or with one hidden layer, on rows × scale + shift. All start alike, so their mean is as good as each."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, count: int, scale: Tensor, shift: Tensor, classes: int, hidden: int | None, dropout: float
    ) -> None:
        super().__init__()
        self.count, self.hidden, self.dropout = count, hidden, dropout
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)
        shape = hidden or classes, len(scale)
        start = torch.randn(shape) / math.sqrt(3 * SQUARED_LENGTH) if hidden else torch.zeros(shape)
        self.weight = nn.Parameter(start.repeat(count, 1))  # head after head
        self.bias = nn.Parameter(torch.zeros(len(self.weight), 1))
        if hidden:
            self.last_weight = nn.Parameter((torch.randn(classes, hidden) / math.sqrt(3 * hidden)).repeat(count, 1, 1))
            self.last_bias = nn.Parameter(torch.zeros(count, classes, 1))

    def forward(self, rows: Tensor) -> Tensor:
        """Logits [heads, classes, rows]."""
        inputs = torch.addcmul(self.shift, rows, self.scale)
        outputs = torch.addmm(self.bias, self.weight, inputs.T, beta=BIAS_INPUT).view(self.count, -1, len(rows))
        if not self.hidden:
            return outputs
        # One mask for all heads, drawn on the CPU whatever the device.
        mask = functional.dropout(torch.ones(outputs.shape[1:]), self.dropout, self.training).to(outputs)
        return torch.baddbmm(self.last_bias, self.last_weight, outputs.relu() * mask, beta=BIAS_INPUT)

    @torch.no_grad()
    def averaged(self, count: int) -> nn.Module:
        """An ordinary module on the CPU, which gives the mean logits of the first `count` heads."""
        weight = (self.weight * self.scale).unflatten(0, (self.count, -1))[:count]
        bias = (self.bias[:, 0] * BIAS_INPUT + self.weight @ self.shift).view(self.count, -1)[:count]
        if not self.hidden:
            return _linear(weight.mean(0), bias.mean(0))
        last_weight, last_bias = self.last_weight[:count].transpose(0, 1).flatten(1), self.last_bias[:count, :, 0]
        last = _linear(last_weight / count, last_bias.mean(0) * BIAS_INPUT)
        return nn.Sequential(_linear(weight.flatten(0, 1), bias.flatten()), nn.ReLU(), last)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer
