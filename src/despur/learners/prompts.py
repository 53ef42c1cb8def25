"""CoOp (Zhou et al., 2022): context words are learned, and both towers stay frozen."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from despur.errors import DespurError
from despur.learners.base import CategoryScorer, Learner, Task, register_learner
from despur.learners.prompted_texts import NamePosition, PromptedTexts
from despur.options import Options
from despur.training.schedule import OptimSettings

_INITIAL_STD = 0.02


class PromptSettings(Options):
    n_ctx: PositiveInt = 16
    ctx_init: str = ""  # words to start from; their number replaces n_ctx
    csc: bool = False  # a context for each class
    class_token_position: NamePosition = "end"


@register_learner
class PromptLearner(Learner):
    """`ctx` is [n_ctx, width], or [classes, n_ctx, width] for class-specific contexts."""

    name, Settings = "prompts", PromptSettings
    trainer, key_group, checkpoint_folder = "CoOp", "COOP", "prompt_learner"
    default_options = {"ctx_init": "a photo of a"}
    default_optim = OptimSettings(name="sgd", lr=2e-3)

    def __init__(self, task: Task, settings: PromptSettings) -> None:
        super().__init__(task, settings)
        if settings.csc:
            self.cannot = {"new classes": "it has weights of its own for each class"}
        self.texts = self._texts_of(task.dataset.class_words)
        embeddings, n_ctx = self.texts.embeddings, self.texts.n_ctx
        shape = (len(embeddings),) * settings.csc + (n_ctx, embeddings.shape[-1])
        if settings.ctx_init:
            initial = embeddings[0, 1 : 1 + n_ctx].expand(shape).clone()
        else:
            initial = torch.empty(shape).normal_(std=_INITIAL_STD)
        self.ctx = nn.Parameter(initial.to(task.device))

    def class_vectors(self) -> Tensor:
        return self.texts(self.ctx)

    def category_scorer(self, words: Sequence[str], owners: Tensor) -> CategoryScorer:
        texts, owners = self._texts_of(words), owners.to(self.task.device)
        return lambda features, labels: features @ texts(self.ctx[owners] if self.settings.csc else self.ctx).T

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """CoOp also saves the embeddings around its context, which tell the backbone and the classes."""
        start, names = state.get("token_prefix"), state.get("token_suffix")
        if start is not None and not _alike(start[0, 0], self.texts.embeddings[0, 0]):
            raise DespurError(f"it was trained on another backbone than {self.task.backbone.name}")
        own_names = self.texts.embeddings[:, 1 + self.ctx.shape[-2] :]
        if self.settings.csc and names is not None and not _alike(names[:, : own_names.shape[1]], own_names):
            raise DespurError("it has a context for each class, and was trained on other classes than these")
        return {name: each for name, each in state.items() if name not in ("token_prefix", "token_suffix")}

    def _texts_of(self, names: Sequence[str]) -> PromptedTexts:
        own = self.settings
        words = own.ctx_init.replace("_", " ").split() or ["X"] * own.n_ctx
        return PromptedTexts(self.task.backbone, names, words, len(words), own.class_token_position, own.csc)


def _alike(saved: Tensor, own: Tensor) -> bool:
    """Up to the rounding of fp16."""
    return saved.shape == own.shape and torch.allclose(saved.float(), own.float().cpu(), rtol=1e-2, atol=1e-4)
