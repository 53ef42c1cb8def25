"""What is minimised: one module from a batch to named losses, driven by our loop or by Dassl's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.learners.base import Learner, Outcome
from despur.training.batches import Batch
from despur.training.parallel import gather_rows
from despur.training.sas import SASLoss


class Objective(nn.Module):
    """L_ce + the learner's penalties + `sas_weight` × L_pse. `group_loss(losses, groups)` replaces L_ce's mean.

    With `category_words`, a prompt learner reads the pseudo categories through its prompt, as it does the classes.
    """

    def __init__(
        self,
        learner: Learner,
        sas: SASLoss | None = None,
        sas_weight: float = 2.0,
        group_loss: nn.Module | None = None,
        category_words: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.learner, self.sas, self.sas_weight, self.group_loss = learner, sas, sas_weight, group_loss
        self._score_categories = learner.category_scorer(category_words, sas.owners) if sas and category_words else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """`loss` is the total; the others are there to be logged. Nothing here waits for the device."""
        class_vectors = self.learner.class_vectors()
        features, pseudo_features = self._features(batch)
        seen = self.learner.erased(features)
        if self.training:
            self.learner.observe(seen, batch.labels)
        logits = self.learner.logits(seen, class_vectors)
        losses = functional.cross_entropy(logits, batch.labels, reduction="none")
        terms = {"ce": losses.mean() if self.group_loss is None else self.group_loss(losses, batch.groups)}
        terms |= self.learner.penalties() | self.learner.outcome_penalties(
            Outcome(batch, features, class_vectors, logits)
        )
        total = torch.stack(list(terms.values())).sum()
        if self.sas is not None and pseudo_features is not None and batch.pseudo_labels is not None:
            both = torch.cat([features, pseudo_features]).float()
            terms["pse"] = self._pse(self.sas, both, class_vectors, batch.labels, batch.pseudo_labels)
            total = total + self.sas_weight * terms["pse"]
        accuracy = 100 * (logits.argmax(1) == batch.labels).float().mean()
        return {"loss": total, **{name: term.detach() for name, term in terms.items()}, "acc": accuracy}

    def _pse(
        self, sas: SASLoss, features: Tensor, class_vectors: Tensor, labels: Tensor, pseudo_labels: Tensor
    ) -> Tensor:
        learner, classes = self.learner, sas.classes_of(labels, pseudo_labels)
        as_class = learner.own_scores(features, class_vectors, classes)
        as_category = self._score_categories(features, classes) if self._score_categories else sas.cosines(features)
        return sas.of_cosines(as_class, as_category, labels, pseudo_labels, len(learner.task.dataset.class_names))

    def _features(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        if self.sas is None or batch.pseudo_inputs is None or batch.pseudo_labels is None:
            return gather_rows(self.learner.image_features(batch.inputs), len(batch.labels)), None
        # One pass for both, since a small batch's cost is mostly that of reading the weights.
        both = self.learner.image_features(torch.cat([batch.inputs, batch.pseudo_inputs]))
        real, pseudo = both.split([len(batch.inputs), len(batch.pseudo_inputs)])
        return gather_rows(real, len(batch.labels)), gather_rows(pseudo, len(batch.pseudo_labels))
