"""A GroupDRO head and a plain head for each fold, trained on the same batches and scored on what they held out."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.evaluation.cells import Cells, CellScores
from despur.training.group_dro import GroupDROLoss, GroupDROSettings
from despur.training.stacked_heads import StackedHeads

# An epoch passes over a small set again until it has made this many steps, or the heads would underfit.
_MIN_STEPS_PER_EPOCH = 24
_STEPS_PER_TALLY = 64  # a step is so small that tallying each would add a fifth to it


class FoldBatch(NamedTuple):
    embeddings: Tensor
    cells: Tensor
    folds: Tensor  # the heads that hold each row out, or ALWAYS_TRAINED


@dataclass(frozen=True)
class FoldBatches:
    cells: Cells
    one_pass: Callable[[], Iterator[FoldBatch]]
    held_out: Callable[[], Iterator[FoldBatch]]
    group_counts: Tensor  # [folds, groups]: what each head trains on
    is_balanced: bool  # whether every group is drawn equally often
    batch_size: int
    device: torch.device

    def __len__(self) -> int:
        return max(int(self.group_counts[0].sum()) // self.batch_size, _MIN_STEPS_PER_EPOCH)

    def epoch(self, epoch: int) -> Iterator[FoldBatch]:
        steps = 0
        while steps < _MIN_STEPS_PER_EPOCH:
            for batch in self.one_pass():
                steps += 1
                yield batch


class EpochScores(NamedTuple):
    train: CellScores
    robust: CellScores  # these two are on held-out rows
    plain: CellScores
    q: Tensor
    by_fold: Tensor  # [folds, 3, cells]: the sums that make up `robust`


class CrossFit(nn.Module):
    """`heads` are the robust ones, then the plain ones. They share no parameter, so one summed loss trains each."""

    def __init__(self, heads: StackedHeads, batches: FoldBatches, settings: GroupDROSettings) -> None:
        super().__init__()
        self.heads, self.robust_loss = heads, GroupDROLoss(batches.group_counts, settings)
        self.batches, self.cells, self.folds = batches, batches.cells, len(batches.group_counts)
        self.epochs: list[EpochScores] = []
        self.best_epoch, self.best_state = 0, heads.state_dict()
        self._fold_numbers, self._sizes = torch.arange(self.folds)[:, None], batches.group_counts.sum(0)
        # A plain head must see the data as it is, so its weights undo any balanced sampling.
        sizes = self._sizes.float() if batches.is_balanced else torch.ones(len(self._sizes))
        self._plain_weights = sizes / sizes[sizes > 0].mean()
        self._untallied: list[tuple[Tensor, ...]] = []
        self._train_sums = torch.zeros(1, 3, len(self.cells.labels_of), dtype=torch.float64)
        self.to(batches.device)

    def forward(self, batch: FoldBatch) -> dict[str, Tensor]:
        logits, losses = self._run(batch)
        groups, own = self.cells.groups_of[batch.cells], losses.detach()[: self.folds]
        used = (batch.folds != self._fold_numbers).to(losses)  # [folds, rows]
        robust = self.robust_loss.row_weights(own, groups.to(losses.device), used)
        plain = used * (self._plain_weights[groups] / len(groups)).to(losses)
        self._tally_training(_STEPS_PER_TALLY)
        self._untallied.append((batch.cells, logits[:1].max(1).indices, own[:1], used[:1]))
        return {"loss": (losses * torch.cat([robust, plain])).sum()}

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Score the heads, and keep them if the robust ones' worst group is the best yet."""
        self.eval()
        self._tally_training(1)
        sums = self._train_sums.new_zeros(2 * self.folds, *self._train_sums.shape[1:])
        for batch in self.batches.held_out():
            (logits, losses), held_out = self._run(batch), (batch.folds == self._fold_numbers).repeat(2, 1)
            sums += self.cells.sums(batch.cells, logits.max(1).indices, losses, held_out)
        train = CellScores(self.cells, self._train_sums[0], self._sizes)
        robust, plain = (CellScores(self.cells, part.sum(0)) for part in sums.split(self.folds))
        self.epochs.append(EpochScores(train, robust, plain, self.robust_loss.q.mean(0).cpu(), sums[: self.folds]))
        self._train_sums = torch.zeros_like(self._train_sums)
        if robust.merit >= self.epochs[self.best_epoch].robust.merit:
            self.best_epoch, self.best_state = len(self.epochs) - 1, deepcopy(self.heads.state_dict())
        if self.robust_loss.settings.automatic_adjustment:
            self.robust_loss.adjust(robust.group_losses.float())

    def _run(self, batch: FoldBatch) -> tuple[Tensor, Tensor]:
        """Logits [heads, classes, rows] and losses [heads, rows]."""
        logits = self.heads(batch.embeddings.to(self.batches.device))
        labels = self.cells.labels_of[batch.cells].to(logits.device).expand(len(logits), -1)
        return logits.detach(), functional.cross_entropy(logits, labels, reduction="none")

    def _tally_training(self, least_steps: int) -> None:
        if len(self._untallied) >= least_steps:
            self._train_sums += self.cells.sums(*(torch.cat(part, -1) for part in zip(*self._untallied, strict=True)))
            self._untallied.clear()


def fair_scores(epochs: list[EpochScores]) -> CellScores:
    """The best of many epochs is partly luck. So each fold is scored at the epoch that the other folds choose."""
    cells, sums, chosen = epochs[0].robust.cells, torch.stack([epoch.by_fold for epoch in reversed(epochs)], 1), []
    for own in sums:
        merits = [CellScores(cells, each).merit for each in (sums.sum(0) - own if len(sums) > 1 else own)]
        chosen.append(own[merits.index(max(merits))])
    return CellScores(cells, torch.stack(chosen).sum(0))
