"""The base of the learners that put learned context words before the class names."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor, nn

from despur.errors import DespurError
from despur.learners.base import CategoryScorer, Learner, Task
from despur.learners.prompted_texts import NamePosition, PromptedTexts

PHOTO = "a photo of a"
_INITIAL_STD = 0.02
# KgCoOp's own files say True for these words.
ContextWords = Annotated[str, BeforeValidator(lambda given: {"True": PHOTO, "False": ""}.get(str(given), given))]


class ContextLearner(Learner):
    """`ctx` is [n_ctx, width], or [classes, n_ctx, width] with `own_contexts`.

    It starts as the first `n_ctx` of `words`, and the others stay as they are. With too few words it starts at random.
    """

    checkpoint_folder = "prompt_learner"

    def __init__(
        self,
        task: Task,
        settings: Any,
        words: Sequence[str],
        n_ctx: int,
        position: NamePosition = "end",
        own_contexts: bool = False,
    ) -> None:
        super().__init__(task, settings)
        if own_contexts:
            self.cannot = {"new classes": "it has weights of its own for each class"}
        is_random = len(words) < n_ctx
        self._layout = ["X"] * n_ctx if is_random else words, n_ctx, position, own_contexts
        self.texts = self.texts_of(task.dataset.class_words)
        written = self.texts.embeddings[:, 1 : 1 + n_ctx]
        written = written if own_contexts else written[0]
        self.ctx = random_prompts(task, *written.shape) if is_random else nn.Parameter(written.clone())

    def texts_of(self, names: Sequence[str]) -> PromptedTexts:
        return PromptedTexts(self.task.backbone, names, *self._layout)

    def deeper_contexts(self) -> Sequence[Tensor]:
        """Each [n_ctx, width]: what replaces the context in the text tower's second block, its third, and so on."""
        return ()

    def class_vectors(self) -> Tensor:
        return self.texts(self.ctx, self.deeper_contexts())

    def category_scorer(self, words: Sequence[str], owners: Tensor) -> CategoryScorer:
        texts, owners = self.texts_of(words), owners.to(self.task.device)

        def score(features: Tensor, labels: Tensor) -> Tensor:
            return features @ texts(self.ctx[owners] if self.ctx.dim() == 3 else self.ctx, self.deeper_contexts()).T

        return score

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """CoOp and its heirs also save the embeddings around the context, which tell the backbone and the classes."""
        start, names, own = state.get("token_prefix"), state.get("token_suffix"), self.texts.embeddings
        if start is not None and not _alike(start[0, 0], own[0, 0]):
            raise DespurError(f"it was trained on another backbone than {self.task.backbone.name}")
        own_names = own[:, 1 + self.texts.n_ctx :]
        if self.ctx.dim() == 3 and names is not None and not _alike(names[:, : own_names.shape[1]], own_names):
            raise DespurError("it has a context for each class, and was trained on other classes than these")
        return {name: each for name, each in state.items() if name not in ("token_prefix", "token_suffix")}


def words_of(ctx_init: str) -> list[str]:
    return ctx_init.replace("_", " ").split()


def random_prompts(task: Task, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).normal_(std=_INITIAL_STD).to(task.device))


def _alike(saved: Tensor, own: Tensor) -> bool:
    """Up to the rounding of fp16."""
    return saved.shape == own.shape and torch.allclose(saved.float(), own.float().cpu(), rtol=1e-2, atol=1e-4)
