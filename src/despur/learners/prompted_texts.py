"""Names read through learned context words: what every prompt learner is built on."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.backbone.frozen import keep_frozen
from despur.backbone.text_tower import Packing
from despur.errors import DespurError
from despur.training.parallel import gather_rows, my_share

NamePosition = Literal["front", "middle", "end"]


class PromptedTexts(nn.Module):
    """The texts "`context_words` name.", whose first `n_ctx` tokens give way to a context. It has no weights."""

    embeddings: Tensor  # [names, tokens, width]
    padding: Tensor  # [names], the tokens after each end token
    order: Tensor  # [names, tokens]: from start, context, name, rest to the order in which they are read

    def __init__(
        self,
        backbone: Backbone,
        names: Sequence[str],
        context_words: Sequence[str],
        n_ctx: int,
        position: NamePosition = "end",
        own_contexts: bool = False,
    ) -> None:
        super().__init__()
        self.tower, self.n_ctx = backbone.text_tower, n_ctx
        tokens = _tokenize(backbone, context_words, names)
        lengths = (tokens.argmax(1) + 1).tolist()  # the end token has the highest id
        tokens = tokens[:, : max(lengths)]
        before_name = {"front": 0, "middle": n_ctx // 2, "end": n_ctx}[position]
        name_lengths = [len(backbone.tokenizer.encode(name)) for name in names]
        order = torch.tensor([_token_order(n_ctx, before_name, length, max(lengths)) for length in name_lengths])
        padding = max(lengths) - torch.tensor(lengths)
        keep_frozen(self, backbone.device, embeddings=self.tower.embed(tokens), padding=padding, order=order)

        keys = tokens.clone()
        keys[:, 1 : 1 + n_ctx] = -1 - torch.arange(len(names))[:, None] * own_contexts
        self._keys = [row[:length] for row, length in zip(keys.gather(1, order).tolist(), lengths, strict=True)]
        self._all = self._packed(torch.arange(len(names)))
        self._longest = self.tower.pack([max(self._keys, key=len)])
        self._mine: tuple[Tensor, Packing] | None = None

    def forward(self, context: Tensor, deeper: Sequence[Tensor] = ()) -> Tensor:
        """[names, dim], unit length. `context` is [n_ctx, width], or [names, n_ctx, width] with `own_contexts`."""
        rows, packing = self._share()
        prompts = self._prompts(rows, context[rows] if context.dim() == 3 else context)
        return self._gathered(self.tower(prompts, packing, deeper))

    def under_each(self, contexts: Tensor) -> Tensor:
        """[names, contexts, dim], from [contexts, n_ctx, width]."""
        rows, packing = self._share()
        copies, count = contexts.shape[0], rows.shape[0]
        prompts = self._prompts(rows.repeat(copies), contexts[:, None].expand(-1, count, -1, -1).flatten(0, 1))
        vectors = self.tower(prompts, _repeated(packing, copies))
        return self._gathered(vectors.unflatten(0, (copies, count)).transpose(0, 1))

    def in_pairs(self, contexts: Tensor, rows: Tensor) -> Tensor:
        """[pairs, dim]: each context with one name. They are padded, since the host does not know which names."""
        packing = _repeated(self._here(self._longest), len(rows))
        packing = packing._replace(ends=packing.ends - self.padding[rows])
        return functional.normalize(self.tower(self._prompts(rows, contexts), packing), dim=-1)

    @property
    def _is_shared_out(self) -> bool:
        """Only training shares the names out: one process may well evaluate alone."""
        return self.training and torch.is_grad_enabled()

    def _share(self) -> tuple[Tensor, Packing]:
        if not self._is_shared_out:
            return self._all[0].to(self.order.device), self._here(self._all[1])
        self._mine = self._mine or self._packed(my_share(torch.arange(len(self._keys))))
        return self._mine

    def _here(self, packing: Packing) -> Packing:
        """A trained model may have moved."""
        return Packing(*(each.to(self.order.device) for each in packing))

    def _gathered(self, vectors: Tensor) -> Tensor:
        return functional.normalize(gather_rows(vectors, len(self._keys)) if self._is_shared_out else vectors, dim=-1)

    def _packed(self, rows: Tensor) -> tuple[Tensor, Packing]:
        return rows.to(self.order.device), self.tower.pack([self._keys[row] for row in rows.tolist()])

    def _prompts(self, rows: Tensor, context: Tensor) -> Tensor:
        fixed = self.embeddings[rows]
        prompts = torch.cat([fixed[:, :1], context.expand(fixed.shape[0], -1, -1), fixed[:, 1 + self.n_ctx :]], 1)
        return prompts.gather(1, self.order[rows, :, None].expand_as(prompts))


def _repeated(packing: Packing, copies: int) -> Packing:
    """For the same prompts again and again, each time in rows of their own."""
    prompts, positions, mask, ends = packing
    copy = torch.arange(copies, device=ends.device)
    return Packing(
        (prompts + copy[:, None, None] * len(ends)).flatten(0, 1),
        positions.repeat(copies, 1),
        mask.repeat(copies, 1, 1, 1),
        (ends + copy[:, None] * prompts.numel()).flatten(),
    )


def _tokenize(backbone: Backbone, context_words: Sequence[str], names: Sequence[str]) -> Tensor:
    texts = [f"{' '.join(context_words)} {name}." for name in names]
    room = backbone.tokenizer.context_length - 2
    for text, name in zip(texts, names, strict=True):
        if len(backbone.tokenizer.encode(text)) > room:
            raise DespurError(
                f"{len(context_words)} context words and the class '{name}' pass the {room} tokens that "
                f"{backbone.name} reads. Use fewer context words, or a shorter name."
            )
    return backbone.tokenizer(texts)


def _token_order(n_ctx: int, before_name: int, name_length: int, length: int) -> list[int]:
    places = list(range(length))
    cut, name, rest = 1 + before_name, 1 + n_ctx, 1 + n_ctx + name_length
    return places[:cut] + places[name:rest] + places[cut:name] + places[rest:]
