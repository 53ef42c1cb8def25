"""Group distributionally robust optimisation (Sagawa et al., 2020): the loss under adversarial group weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from despur.errors import DespurError


@dataclass(frozen=True, kw_only=True)
class GroupDROSettings:
    robust: bool = True
    robust_step_size: float = 0.01
    generalization_adjustment: float | Sequence[float] | None = None  # one value, or one per group
    use_normalized_loss: bool = False
    gamma: float = 0.1
    btl: bool = False
    alpha: float = 0.2
    minimum_variational_weight: float = 0.0
    automatic_adjustment: bool = False  # the training loop calls `GroupDROLoss.adjust` after each epoch

    def __post_init__(self) -> None:
        self._require("robust_step_size", 0 <= self.robust_step_size < math.inf, "0 or more")
        self._require("gamma", 0 <= self.gamma <= 1, "from 0 to 1")
        self._require("alpha", 0 < self.alpha <= 1, "above 0 and at most 1")
        self._require("minimum_variational_weight", 0 <= self.minimum_variational_weight <= 1, "from 0 to 1")

    def _require(self, name: str, holds: bool, allowed: str) -> None:
        if not holds:
            raise DespurError(f"{name} is {getattr(self, name)!r}. It must be {allowed}.")


class GroupDROLoss(nn.Module):
    """`loss(per_row_losses, groups)` stands in for `per_row_losses.mean()`, and in training mode updates the weights.

    `group_counts` [groups] are the groups' sizes in the training set. With [models, groups] it serves that many
    independent models at once. All state is in buffers, and no step waits for the device.
    """

    counts: Tensor
    log_weights: Tensor
    running_losses: Tensor
    seen: Tensor
    margins: Tensor

    def __init__(self, group_counts: Tensor | Sequence[int], settings: GroupDROSettings | None = None) -> None:
        super().__init__()
        self.settings = settings or GroupDROSettings()
        counts = torch.as_tensor(group_counts).float()
        self.register_buffer("counts", counts)
        # Logarithms, so that no loss can overflow a weight, and no weight gets stuck at 0.
        self.register_buffer("log_weights", counts.sign().log().log_softmax(-1))
        self.register_buffer("running_losses", torch.zeros_like(counts))
        self.register_buffer("seen", torch.zeros_like(counts))
        self.register_buffer("margins", self._adjustments().to(counts.device) / counts.clamp(min=1).sqrt())

    @property
    def q(self) -> Tensor:
        """The weight of each group's mean loss in the latest step."""
        if not self.settings.robust:
            return self._shares()
        return self._greedy_weights() if self.settings.btl else self.log_weights.exp()

    def forward(self, losses: Tensor, groups: Tensor) -> Tensor:
        losses = losses.float()
        loss = (self.row_weights(losses.detach(), groups) * losses).sum(-1)
        if self.settings.robust and not self.settings.btl:
            # The adjustment is part of the paper's objective. It has no gradient.
            loss = loss + (self.q * self.margins).sum(-1)
        return loss

    def row_weights(self, losses: Tensor, groups: Tensor, used: Tensor | None = None) -> Tensor:
        """Each row's weight in this step's loss. `used`, shaped like `losses`, is 0 for rows to leave out, else 1."""
        used = torch.ones_like(losses) if used is None else used
        groups = groups.expand_as(losses)
        zeros = torch.zeros_like(self.counts)
        sizes = zeros.scatter_add(-1, groups, used)
        present = sizes.sign()
        sizes.clamp_(min=1)
        if self.training:
            # A mixed-precision step may overflow and be skipped. That must not spoil the state.
            self._update(zeros.scatter_add(-1, groups, losses * used).div_(sizes).nan_to_num_(0, 0), present)
        if not self.settings.robust:
            return used / used.sum(-1, keepdim=True).clamp(min=1)
        return (self.q / sizes).gather(-1, groups).mul_(used)

    def adjust(self, validation_losses: Tensor) -> None:
        """Set each group's adjustment from its mean validation loss. NaN leaves a group's as it is."""
        gaps = validation_losses.to(self.margins) - self.running_losses
        self.margins.copy_(torch.where(gaps.isnan(), self.margins, gaps))

    def _update(self, group_losses: Tensor, present: Tensor) -> None:
        settings = self.settings
        # The rate is 1 at a group's first sighting, gamma afterwards, and 0 while it is absent.
        self.running_losses.lerp_(group_losses, present.addcmul(present, self.seen, value=settings.gamma - 1))
        self.seen.clamp_(min=present)
        if settings.robust and not settings.btl:
            ascent = group_losses + self.margins
            if settings.use_normalized_loss:
                ascent /= ascent.abs().sum(-1, keepdim=True).clamp(min=1e-12)
            self.log_weights.copy_(self.log_weights.add(ascent, alpha=settings.robust_step_size).log_softmax(-1))

    def _shares(self) -> Tensor:
        return self.counts / self.counts.sum(-1, keepdim=True)

    def _greedy_weights(self) -> Tensor:
        """The worst groups, in order, fill a share alpha of the data."""
        alpha, shares = self.settings.alpha, self._shares()
        order = (self.running_losses + self.margins).argsort(dim=-1, descending=True, stable=True)
        ranked = shares.gather(-1, order)
        room = (alpha - (ranked.cumsum(-1) - ranked)).clamp(min=0)
        weights = torch.empty_like(shares).scatter_(-1, order, ranked.minimum(room) / alpha)
        return weights.lerp(shares, self.settings.minimum_variational_weight)

    def _adjustments(self) -> Tensor:
        given, groups = self.settings.generalization_adjustment, self.counts.shape[-1]
        values = torch.as_tensor(0 if given is None else given).float().flatten()
        if len(values) not in (1, groups) or not values.isfinite().all():
            raise DespurError(
                f"generalization_adjustment is {given}. Give one number, or one for each of {groups} groups."
            )
        return values
