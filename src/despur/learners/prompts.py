"""CoOp (Zhou et al., 2022): context words are learned, and both towers stay frozen."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.backbone.text_tower import Packing
from despur.errors import DespurError
from despur.learners.base import Learner, Task, register_learner
from despur.options import Options
from despur.training.parallel import gather_rows, my_share
from despur.training.schedule import OptimSettings

_INITIAL_STD = 0.02


class PromptSettings(Options):
    n_ctx: PositiveInt = 16
    ctx_init: str = ""  # words to start from; their number replaces n_ctx
    csc: bool = False  # a context for each class
    class_token_position: Literal["front", "middle", "end"] = "end"


@register_learner
class PromptLearner(Learner):
    """`ctx` is [n_ctx, width], or [classes, n_ctx, width] for class-specific contexts."""

    name, Settings = "prompts", PromptSettings
    trainer, key_group, checkpoint_folder = "CoOp", "COOP", "prompt_learner"
    default_options = {"ctx_init": "a photo of a"}
    default_optim = OptimSettings(name="sgd", lr=2e-3)

    def __init__(self, task: Task, settings: PromptSettings) -> None:
        super().__init__(task, settings)
        backbone, class_words = task.backbone, task.dataset.class_words
        if settings.csc:
            self.cannot = {"new classes": "it has weights of its own for each class"}
        self.tower = backbone.text_tower
        context_words = settings.ctx_init.replace("_", " ").split() or ["X"] * settings.n_ctx
        n_ctx = len(context_words)
        tokens = _tokenize(backbone, context_words, class_words)
        self.lengths: list[int] = (tokens.argmax(1) + 1).tolist()
        self.embeddings = self.tower.embed(tokens[:, : max(self.lengths)])  # [classes, tokens, width]

        shape = (len(class_words),) * settings.csc + (n_ctx, self.embeddings.shape[-1])
        if settings.ctx_init:
            initial = self.embeddings[0, 1 : 1 + n_ctx].expand(shape).clone()
        else:
            initial = torch.empty(shape).normal_(std=_INITIAL_STD)
        self.ctx = nn.Parameter(initial.to(backbone.device))

        before_name = {"front": 0, "middle": n_ctx // 2, "end": n_ctx}[settings.class_token_position]
        name_lengths = [len(backbone.tokenizer.encode(words)) for words in class_words]
        orders = [_token_order(n_ctx, before_name, length, max(self.lengths)) for length in name_lengths]
        self.order = torch.tensor(orders, device=backbone.device)  # [classes, tokens]
        shared = 1 if settings.csc else 1 + before_name
        self._keys = [[-1] * shared + [label] * (length - shared) for label, length in enumerate(self.lengths)]
        self._packings: dict[bool, tuple[Tensor, Packing]] = {}

    def class_vectors(self) -> Tensor:
        # Only training shares the classes out: one process may well evaluate alone.
        shared_out = self.training and torch.is_grad_enabled()
        classes, packing = self._packing(shared_out)
        fixed, n_ctx = self.embeddings[classes], self.ctx.shape[-2]
        context = self.ctx[classes] if self.ctx.dim() == 3 else self.ctx.expand(len(classes), -1, -1)
        prompts = torch.cat([fixed[:, :1], context, fixed[:, 1 + n_ctx :]], 1)
        vectors = self.tower(prompts.take_along_dim(self.order[classes, :, None], 1), packing)
        return functional.normalize(gather_rows(vectors, len(self.lengths)) if shared_out else vectors, dim=-1)

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """CoOp also saves the embeddings around its context, which tell the backbone and the classes."""
        start, names = state.get("token_prefix"), state.get("token_suffix")
        if start is not None and not _alike(start[0, 0], self.embeddings[0, 0]):
            raise DespurError(f"it was trained on another backbone than {self.task.backbone.name}")
        own_names = self.embeddings[:, 1 + self.ctx.shape[-2] :]
        if self.settings.csc and names is not None and not _alike(names[:, : own_names.shape[1]], own_names):
            raise DespurError("it has a context for each class, and was trained on other classes than these")
        return {name: each for name, each in state.items() if name not in ("token_prefix", "token_suffix")}

    def _packing(self, shared_out: bool) -> tuple[Tensor, Packing]:
        if shared_out not in self._packings:
            classes = torch.arange(len(self.lengths))
            classes = my_share(classes) if shared_out else classes
            packing = self.tower.pack([self._keys[label] for label in classes.tolist()])
            self._packings[shared_out] = classes.to(self.ctx.device), packing
        return self._packings[shared_out]


def _alike(saved: Tensor, own: Tensor) -> bool:
    """Up to the rounding of fp16."""
    return saved.shape == own.shape and torch.allclose(saved.float(), own.float().cpu(), rtol=1e-2, atol=1e-4)


def _tokenize(backbone: Backbone, context_words: list[str], class_words: Sequence[str]) -> Tensor:
    texts = [f"{' '.join(context_words)} {words}." for words in class_words]
    room = backbone.tokenizer.context_length - 2
    for text, words in zip(texts, class_words, strict=True):
        if len(backbone.tokenizer.encode(text)) > room:
            raise DespurError(
                f"{len(context_words)} context words and the class '{words}' pass the {room} tokens that "
                f"{backbone.name} reads. Use fewer context words, or a shorter name."
            )
    return backbone.tokenizer(texts)


def _token_order(n_ctx: int, before_name: int, name_length: int, length: int) -> list[int]:
    """From start, context, name, rest to the order in which the name follows `before_name` context words."""
    places = list(range(length))
    cut, name, rest = 1 + before_name, 1 + n_ctx, 1 + n_ctx + name_length
    return places[:cut] + places[name:rest] + places[cut:name] + places[rest:]
