"""Regularised softmax regression on features, solved to convergence. It has no seed and no learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, optim
from torch.nn import functional

from despur.backbone.onednn import times_transposed
from despur.rows import Rows, spans

_LOGITS_PER_CHUNK = 2**22
_LEAST_GPU_PRODUCTS = 2**26  # a CPU takes about a millisecond for these, as a trip to the GPU and back does
_ROWS_IN_COVARIANCE = 2**15
_MAX_ITERATIONS = 1000  # a guard only: it stops when the loss no longer falls


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [classes, dim]
    bias: Tensor  # [classes]

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)

    def predict(self, features: Rows) -> Tensor:
        return torch.cat([self(chunk).argmax(1) for chunk in features.split(_chunk_rows(len(self.bias)))])


def fit_logistic(
    features: Rows,
    labels: Tensor,
    weights: Tensor,
    anchor: Linear,
    penalty: float,
    basis: Tensor | None = None,
    extra_loss: Callable[[Linear], Tensor] | None = None,
    losses: list[float] | None = None,
    device: torch.device | None = None,
) -> Linear:
    """Minimise the weighted mean cross-entropy of anchor + U·basis, plus `penalty`/2·|U|² and `extra_loss`.

    `basis` [k, dim] says in which directions the weights may move, and how freely; [dim] is its diagonal.
    `losses` receives the curve. The passes over the rows, which are nearly all the work, run on a CUDA `device` if they
    are large enough to gain by it. All that is given and returned is on the CPU.
    """
    classes, dim = anchor.weight.shape
    sample = features[:0]
    weights = (weights / weights.sum()).to(sample)
    basis = torch.ones(dim) if basis is None else basis
    centre = torch.stack([weights[span] @ features[span] for span in spans(features, len(features))]).sum(0)
    move = sample.new_zeros(classes, len(basis), requires_grad=True)
    offset = sample.new_zeros(classes, requires_grad=True)
    is_large = len(features) * dim * classes >= _LEAST_GPU_PRODUCTS
    place = device if device is not None and device.type == "cuda" and is_large else sample.device
    rows = [each.to(place) if isinstance(each, Tensor) else each for each in (features, labels, weights)]

    def current() -> Linear:
        # About the centre, so that the bias and the weights do not fight.
        weight = anchor.weight + (move @ basis if basis.dim() == 2 else move * basis)
        return Linear(weight, offset - weight @ centre)

    def objective() -> Tensor:
        solver.zero_grad()
        model = current()
        cross_entropy = _CrossEntropy.apply(model.weight.to(place), model.bias.to(place), *rows)
        loss = penalty / 2 * move.square().sum() + cross_entropy.cpu()
        if extra_loss is not None:
            loss = loss + extra_loss(model)
        loss.backward()
        if losses is not None:
            losses.append(min([loss.item(), *losses[-1:]]))
        return loss

    solver = optim.LBFGS(
        [move, offset], max_iter=_MAX_ITERATIONS, history_size=8, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )
    solver.step(objective)
    with torch.no_grad():
        return current()


def fit_plain_probe(features: Rows, labels: Tensor, classes: int) -> Linear:
    """ERM on unit features, regularised so little that it fits nearly every image."""
    start = Linear(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    return fit_logistic(features, labels, torch.ones(len(labels)), start, 1e-5 / classes)


def fit_probe(
    features: Tensor, labels: Tensor, weights: Tensor, classes: int, penalty: float, device: torch.device | None = None
) -> Linear:
    """`penalty` is for features that are centred and scaled to a length of 10, so that it suits any backbone."""
    start = Linear(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    basis = torch.full((features.shape[1],), scale_of(features))
    return fit_logistic(features, labels, weights, start, penalty / classes, basis, device=device)


def scale_of(features: Rows) -> float:
    return 10 / float(features[:: len(features) // 2**13 + 1].var(0, correction=0).sum().sqrt().clamp(min=1e-4))


def covariance(rows: Rows) -> Tensor:
    sample = rows[:: len(rows) // _ROWS_IN_COVARIANCE + 1]
    centred = sample - sample.mean(0)
    return centred.T @ centred / len(centred)


def _chunk_rows(classes: int) -> int:
    return max(_LOGITS_PER_CHUNK // classes, 1)


class _CrossEntropy(torch.autograd.Function):
    """Loss and gradient in one pass over the rows, holding one chunk's logits at a time."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, features: Rows, labels: Tensor, weights: Tensor) -> Tensor:
        loss, weight_gradient, bias_gradient = weight.new_zeros(()), torch.zeros_like(weight), torch.zeros_like(bias)
        for span in spans(features, _chunk_rows(len(bias))):
            rows, targets, shares = features[span].to(weight.device), labels[span], weights[span]
            # [classes, rows]: with few classes, softmax vectorises along the rows.
            log_odds = times_transposed(weight, rows).add_(bias[:, None]).log_softmax(0)
            loss -= log_odds.gather(0, targets[None])[0] @ shares
            errors = log_odds.clamp_(min=-30).exp_().scatter_(0, targets[None], -1.0, reduce="add").mul_(shares)
            weight_gradient += times_transposed(errors, rows.T)
            bias_gradient += errors.sum(1)
        ctx.gradients = weight_gradient, bias_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(upstream[0] * gradient for gradient in ctx.gradients), None, None, None
