"""CoOp (Zhou et al., 2022): context words are learned, and both towers stay frozen."""

from pydantic import PositiveInt

from despur.learners.base import Task, register_learner
from despur.learners.context import PHOTO, ContextLearner, ContextWords, words_of
from despur.learners.prompted_texts import NamePosition
from despur.options import Options
from despur.training.schedule import OptimSettings


class PromptSettings(Options):
    n_ctx: PositiveInt = 16
    ctx_init: ContextWords = ""  # words to start from; their number replaces n_ctx
    csc: bool = False  # a context for each class
    class_token_position: NamePosition = "end"


@register_learner
class PromptLearner(ContextLearner):
    name, Settings = "prompts", PromptSettings
    trainer, key_group = "CoOp", "COOP"
    default_options = {"ctx_init": PHOTO}
    default_optim = OptimSettings(name="sgd", lr=2e-3)

    def __init__(self, task: Task, settings: PromptSettings) -> None:
        words = words_of(settings.ctx_init)
        n_ctx = len(words) or settings.n_ctx
        super().__init__(task, settings, words, n_ctx, settings.class_token_position, settings.csc)
