"""Training a GroupDRO head and a plain head for each fold, on the same batches."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from despur.backbone.hardware import choose_device
from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.feeds import Feed
from despur.compat.shortkit.heads import Heads
from despur.compat.shortkit.scores import Scores
from despur.compat.shortkit.streams import Batch
from despur.errors import DespurError
from despur.training.group_dro import GroupDROLoss

# An epoch passes over a small set again until it has made this many steps, or the heads would underfit.
_MIN_STEPS_PER_EPOCH = 24


@dataclass(frozen=True)
class Epoch:
    train: Scores
    robust: Scores  # these two are on held-out rows
    plain: Scores
    q: Tensor
    by_fold: Tensor  # [folds, 3, cells]: the sums that make up `robust`


@dataclass(frozen=True)
class Fitted:
    model: nn.Module
    epochs: list[Epoch]
    kept: int
    final: Scores


def fit_heads(feed: Feed, config: GroupDROConfig, advance: Callable[[int], None]) -> Fitted:
    """The model is that of the epoch with the best held-out worst-group accuracy."""
    trainer = _Trainer(feed, config)
    epochs: list[Epoch] = []
    kept, best = 0, trainer.heads.parameters.clone()
    for number in range(config.n_epochs):
        train = trainer.train()
        if not trainer.heads.parameters.sum().isfinite():
            raise DespurError(f"Training diverged in epoch {number + 1}. Lower lr or weight_decay.")
        totals = trainer.score()
        robust, plain = (Scores(feed.schema, *part) for part in totals.sum(0))
        epochs.append(Epoch(train, robust, plain, trainer.loss.q.mean(0).cpu(), totals[:, 0]))
        if robust.merit >= epochs[kept].robust.merit:
            kept = number
            best.copy_(trainer.heads.parameters)
        if config.automatic_adjustment:
            trainer.loss.adjust(robust.group_losses.float())
        advance(1)
    trainer.heads.parameters.copy_(best)
    final = _unflattered(epochs) if trainer.folds > 1 else epochs[kept].robust
    return Fitted(trainer.heads.averaged(trainer.folds), epochs, kept, final)


def _unflattered(epochs: list[Epoch]) -> Scores:
    """The best of many epochs is partly luck. So each fold is scored at the epoch that the other folds choose."""
    schema, sums = epochs[0].robust.schema, torch.stack([epoch.by_fold for epoch in reversed(epochs)], 1)
    chosen = []
    for own in sums:
        merits = [Scores(schema, *others).merit for others in sums.sum(0) - own]
        chosen.append(own[merits.index(max(merits))])
    return Scores(schema, *torch.stack(chosen).sum(0))


class _Trainer:
    """Heads 0 to folds - 1 are the robust ones, and the rest the plain ones."""

    def __init__(self, feed: Feed, config: GroupDROConfig) -> None:
        self.feed, self.schema = feed, feed.schema
        self.device = choose_device(config.device or "cpu")
        self.folds = len(feed.group_counts)
        self.heads = Heads(2 * self.folds, self.schema, config, self.device)
        self.loss = GroupDROLoss(feed.group_counts, config).to(self.device)
        self.cell_labels, self.cell_groups = (
            part.to(self.device) for part in (self.schema.cell_labels, self.schema.cell_groups)
        )
        self.fold_numbers = torch.arange(self.folds, device=self.device)[:, None]
        # A plain head must see the data as it is, so its weights undo the balanced sampling.
        sizes = feed.group_counts.sum(0).float().to(self.device)
        self.undo = sizes / sizes[sizes > 0].mean() if feed.balanced else torch.ones_like(sizes)

    @torch.inference_mode()
    def train(self) -> Scores:
        totals = torch.zeros(1, 3, len(self.cell_labels), dtype=torch.float64)
        steps = 0
        while steps < _MIN_STEPS_PER_EPOCH:
            for batch in self.feed.train():
                self._step(self._moved(batch), totals)
                steps += 1
        counts, correct, losses = totals[0]
        return Scores(self.schema, counts, correct, losses, group_sizes=self.feed.group_counts.sum(0))

    @torch.inference_mode()
    def score(self) -> Tensor:
        """[folds, 2, 3, cells]: the robust and the plain head's sums on each fold."""
        totals = torch.zeros(self.folds, 2, 3, len(self.cell_labels), dtype=torch.float64)
        for fold in range(self.folds):
            for embeddings, cells, _ in map(self._moved, self.feed.held_out(fold)):
                both = self.heads.forward(embeddings, heads=slice(fold, None, self.folds))
                _tally(totals[fold], both, self.cell_labels[cells], cells, torch.ones_like(both[:, 0]))
        return totals

    def _step(self, batch: Batch, totals: Tensor) -> None:
        labels, groups = self.cell_labels[batch.cells], self.cell_groups[batch.cells]
        log_probabilities = self.heads.forward(batch.embeddings, training=True)
        targets = labels.expand(2 * self.folds, 1, -1)
        losses = -log_probabilities.gather(1, targets)[: self.folds, 0]
        used = (batch.folds != self.fold_numbers).float()  # [folds, rows]
        robust = self.loss.row_weights(losses, groups, used)
        weights = torch.cat([robust, used * (self.undo[groups] / len(labels))])[:, None]
        _tally(totals, log_probabilities[:1], labels, batch.cells, used[:1])
        # Cross-entropy's gradient in the logits is the probabilities, less 1 at the label.
        self.heads.step(log_probabilities.exp_().mul_(weights).scatter_add_(1, targets, -weights))

    def _moved(self, batch: Batch) -> Batch:
        return batch if self.device.type == "cpu" else Batch(*(part.to(self.device) for part in batch))


def _tally(totals: Tensor, log_probabilities: Tensor, labels: Tensor, cells: Tensor, used: Tensor) -> None:
    """Add to `totals` [heads, 3, cells], on the CPU: each cell's count, correct count and summed loss."""
    correct = log_probabilities.max(1).indices == labels
    losses = -log_probabilities.gather(1, labels.expand(len(used), 1, -1))[:, 0]
    sums = torch.stack([used, correct * used, losses * used], 1).cpu().double()  # MPS has no float64
    totals.scatter_add_(2, cells.cpu().expand_as(sums), sums)
