"""The base of the learners that put prompts into the blocks of both towers. Their inputs are pixels."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from despur.backbone.encoder import Item
from despur.learners.base import Learner, Task
from despur.learners.context import ContextLearner, words_of
from despur.training.inputs import Inputs


class DeepPromptLearner(ContextLearner):
    """A subclass gives `deeper_contexts` and `image_prompts`."""

    checkpoint_folder = Learner.checkpoint_folder
    default_batch_size = 4

    def __init__(self, task: Task, settings: Any, n_ctx: int) -> None:
        super().__init__(task, settings, words_of(settings.ctx_init), n_ctx)
        self.image_tower = task.backbone.image_tower
        self.text_blocks, self.image_blocks = len(self.texts.tower.blocks), len(self.image_tower.blocks)
        self.image_width = len(self.image_tower.projection)

    def image_prompts(self) -> Sequence[Tensor]:
        """Each [tokens, width]: what follows the patches in the image tower's first block, its second, and so on."""
        raise NotImplementedError

    def image_features(self, inputs: Tensor) -> Tensor:
        return functional.normalize(self.image_tower.prompted(inputs, self.image_prompts()), dim=-1)

    def from_pixels(self, pixels: Tensor) -> Tensor:
        return pixels

    def inputs(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs:
        return super().inputs(views, 0)

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The originals save all of CLIP, with their own part under `prompt_learner`."""
        if "prompt_learner.ctx" not in state:
            return state
        state = super().adopt({name.removeprefix("prompt_learner."): each for name, each in state.items()})
        renamed = {self.own_name(name): each for name, each in state.items()}
        return {"ctx": state["ctx"]} | {name: each for name, each in renamed.items() if name}

    def own_name(self, original: str) -> str | None:
        """Of a weight in the original's checkpoints. None for those of CLIP."""
        raise NotImplementedError
