"""MaPLe (Khattak et al., 2023): prompts in both towers, those of the image a linear map of those of the text."""

from copy import deepcopy

from pydantic import PositiveInt
from torch import Tensor, nn

from despur.learners.base import Task, register_learner
from despur.learners.context import PHOTO, ContextWords, random_prompts
from despur.learners.deep_prompts import DeepPromptLearner
from despur.options import Options
from despur.training.schedule import OptimSettings


class MaPLeSettings(Options):
    n_ctx: PositiveInt = 2
    ctx_init: ContextWords = PHOTO  # the first n_ctx of these words are learned
    prompt_depth: PositiveInt = 9  # the blocks that get prompts of their own


@register_learner
class MaPLe(DeepPromptLearner):
    name, trainer, Settings, original_folder = "maple", "MaPLe", MaPLeSettings, "MultiModalPromptLearner"
    default_optim = OptimSettings(name="sgd", lr=3.5e-3)

    def __init__(self, task: Task, settings: MaPLeSettings) -> None:
        super().__init__(task, settings, settings.n_ctx)
        deeper, width = min(settings.prompt_depth, self.text_blocks, self.image_blocks) - 1, self.ctx.shape[1]
        self.deeper_ctx = nn.ParameterList(random_prompts(task, *self.ctx.shape) for _ in range(deeper))
        first, later = nn.Linear(width, self.image_width), nn.Linear(width, self.image_width)
        # As in the original, the deeper maps all start alike.
        self.to_image = nn.ModuleList([first, *(deepcopy(later) for _ in range(deeper))])

    def deeper_contexts(self) -> list[Tensor]:
        return list(self.deeper_ctx)

    def image_prompts(self) -> list[Tensor]:
        return [linear(context) for linear, context in zip(self.to_image, [self.ctx, *self.deeper_ctx], strict=True)]

    def own_name(self, original: str) -> str | None:
        match original.split("."):
            case ["proj", kind]:
                return f"to_image.0.{kind}"
            case ["compound_prompt_projections", number, kind]:
                return f"to_image.{int(number) + 1}.{kind}"
            case ["compound_prompts_text", number]:
                return f"deeper_ctx.{number}"
        return None
