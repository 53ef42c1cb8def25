"""CoCoOp (Zhou et al., 2022): a small network shifts the context by what each image shows."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from despur.learners.base import CategoryScorer, Task, register_learner
from despur.learners.context import PHOTO, ContextLearner, ContextWords, words_of
from despur.options import Options
from despur.training.schedule import OptimSettings

_REDUCTION = 16
_LEAST_HIDDEN = 8  # fewer units could all start switched off
# Testing takes a few images at a time, since each has a text for every class.
_CPU_TEXTS_AT_ONCE, _GPU_TEXTS_AT_ONCE = 256, 8192


class CoCoOpSettings(Options):
    n_ctx: PositiveInt = 16
    ctx_init: ContextWords = ""  # words to start from; their number replaces n_ctx


@register_learner
class CoCoOp(ContextLearner):
    name, trainer, Settings = "cocoop", "CoCoOp", CoCoOpSettings
    default_options = {"ctx_init": PHOTO}
    default_optim, default_batch_size = OptimSettings(name="sgd", lr=2e-3), 1

    def __init__(self, task: Task, settings: CoCoOpSettings) -> None:
        words = words_of(settings.ctx_init)
        super().__init__(task, settings, words, len(words) or settings.n_ctx)
        dim, hidden = task.backbone.dim, max(task.backbone.dim // _REDUCTION, _LEAST_HIDDEN)
        self.meta_net = nn.Sequential(
            OrderedDict(linear1=nn.Linear(dim, hidden), relu=nn.ReLU(), linear2=nn.Linear(hidden, self.ctx.shape[1]))
        )

    def class_vectors(self) -> Tensor:
        """Each image has its own, so this is only the context that they all start from."""
        return self.ctx

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        parts: Sequence[Tensor] = [features]
        if not self.training and not torch.compiler.is_exporting():
            texts_at_once = _CPU_TEXTS_AT_ONCE if features.is_cpu else _GPU_TEXTS_AT_ONCE
            parts = features.split(max(texts_at_once // len(self.texts.embeddings), 1))
        cosines = [(self.texts.under_each(self._shifted(class_vectors, part)) * part).sum(2).T for part in parts]
        return self.logit_scale * torch.cat(cosines)

    def own_scores(self, features: Tensor, class_vectors: Tensor, labels: Tensor) -> Tensor:
        return (self.texts.in_pairs(self._shifted(class_vectors, features), labels) * features).sum(1)

    def category_scorer(self, words: Sequence[str], owners: Tensor) -> CategoryScorer:
        texts, most, owners = self.texts_of(words), int(owners.bincount().max()), owners.to(self.task.device)

        def score(features: Tensor, labels: Tensor) -> Tensor:
            # [images, most]: the class's own categories, and any others to fill the row
            chosen = (labels[:, None] == owners).float().topk(most).indices
            contexts = self._shifted(self.ctx, features).repeat_interleave(most, 0)
            vectors = texts.in_pairs(contexts, chosen.flatten()).unflatten(0, chosen.shape)
            return features.new_zeros(len(labels), len(owners)).scatter(1, chosen, (vectors * features[:, None]).sum(2))

        return score

    def _shifted(self, context: Tensor, features: Tensor) -> Tensor:
        """[images, n_ctx, width]"""
        return context + self.meta_net(features)[:, None]
