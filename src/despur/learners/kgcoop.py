"""KgCoOp (Yao et al., 2023): CoOp, with the class vectors held near those of the hand-written prompts."""

from functools import cached_property

from pydantic import NonNegativeFloat
from torch import Tensor

from despur.learners.base import Outcome, register_learner
from despur.learners.prompts import PromptLearner, PromptSettings


class KgCoOpSettings(PromptSettings):
    w: NonNegativeFloat = 8.0  # the weight of the mean cosine distance from the hand-written prompts


@register_learner
class KgCoOp(PromptLearner):
    """Its keys are under TRAINER.COOP, as in its authors' code."""

    name, trainer, Settings = "kgcoop", "KgCoOp", KgCoOpSettings

    @cached_property
    def _hand_written(self) -> Tensor:
        return self.task.backbone.encode_texts(self.task.dataset.class_prompts).to(self.task.device)

    def outcome_penalties(self, outcome: Outcome) -> dict[str, Tensor]:
        return {"kg": self.settings.w * (1 - (outcome.class_vectors * self._hand_written).sum(1).mean())}

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The original saves weights that it never uses."""
        unused = "meta_net.", "bias_vectors"
        return {name: each for name, each in super().adopt(state).items() if not name.startswith(unused)}
