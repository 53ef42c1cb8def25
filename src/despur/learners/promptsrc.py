"""PromptSRC (Khattak et al., 2023): prompts in both towers, held near frozen CLIP and averaged over the epochs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import torch
from open_clip import OPENAI_IMAGENET_TEMPLATES
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.encoder import Item
from despur.learners.base import Outcome, Task, register_learner
from despur.learners.context import PHOTO, ContextWords, random_prompts
from despur.learners.deep_prompts import DeepPromptLearner
from despur.options import Options
from despur.training.inputs import CachedInputs, Inputs, RenderedRows
from despur.training.parallel import gather_rows
from despur.training.schedule import OptimSettings

_PEAK_SHARE = 15 / 20  # the paper's epochs


class PromptSRCSettings(Options):
    n_ctx_text: PositiveInt = 4
    n_ctx_vision: PositiveInt = 4
    ctx_init: ContextWords = PHOTO  # the first n_ctx_text of these words are learned
    prompt_depth_text: PositiveInt = 9  # the blocks that get prompts of their own
    prompt_depth_vision: PositiveInt = 9
    text_loss_weight: NonNegativeFloat = 25.0
    image_loss_weight: NonNegativeFloat = 10.0
    templates: Annotated[int, Field(ge=1, le=len(OPENAI_IMAGENET_TEMPLATES))] = 60  # of OpenAI's, for frozen CLIP
    gpa_mean: NonNegativeFloat | None = None  # the epoch that weighs most; by default, three quarters of the way
    gpa_std: PositiveFloat = 1.0  # in epochs


@register_learner
class PromptSRC(DeepPromptLearner):
    name, trainer, Settings, original_folder = "promptsrc", "PromptSRC", PromptSRCSettings, "VLPromptLearner"
    default_optim = OptimSettings(name="sgd", lr=2.5e-3)
    average: Tensor  # of all parameters laid end to end, over the epochs so far

    def __init__(self, task: Task, settings: PromptSRCSettings) -> None:
        super().__init__(task, settings, settings.n_ctx_text)
        text_depth = min(settings.prompt_depth_text, self.text_blocks)
        image_depth = min(settings.prompt_depth_vision, self.image_blocks)
        self.deeper_ctx = nn.ParameterList(random_prompts(task, *self.ctx.shape) for _ in range(text_depth - 1))
        self.image_ctx = nn.ParameterList(
            random_prompts(task, settings.n_ctx_vision, self.image_width) for _ in range(image_depth)
        )
        self.register_buffer("average", torch.zeros(sum(each.numel() for each in self.parameters())))

    def deeper_contexts(self) -> list[Tensor]:
        return list(self.deeper_ctx)

    def image_prompts(self) -> list[Tensor]:
        return list(self.image_ctx)

    def inputs(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs:
        """The very views whose frozen features are cached, if they are."""
        if not self.can_cache(views, cache_limit_gb):
            return super().inputs(views, 0)
        return CachedInputs(RenderedRows(self.pixels, [item for own in views for item in own]), len(views[0]))

    def frozen_features(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs | None:
        return self.cached(views) if self.can_cache(views, cache_limit_gb) else None

    def outcome_penalties(self, outcome: Outcome) -> dict[str, Tensor]:
        batch, settings = outcome.batch, self.settings
        frozen = batch.frozen_features
        if frozen is None:
            with torch.no_grad():
                frozen = gather_rows(self.task.backbone.image_encoder()(batch.inputs), len(batch.labels))
        teacher = self.logits(self.erased(frozen), self._frozen_vectors).log_softmax(1)
        divergences = functional.kl_div(outcome.logits.log_softmax(1), teacher, reduction="none", log_target=True)
        return {
            "scl_text": settings.text_loss_weight * functional.l1_loss(outcome.class_vectors, self._frozen_vectors),
            "scl_image": settings.image_loss_weight * functional.l1_loss(outcome.features, frozen),
            "scl_logits": divergences.mean(),  # over the classes too, as in the original
        }

    @torch.no_grad()
    def end_epoch(self, done: int, epochs: int) -> None:
        """Each epoch's prompts join a mean with Gaussian weights, which replaces them after the last."""
        peak = _PEAK_SHARE * epochs if self.settings.gpa_mean is None else self.settings.gpa_mean
        distances = (torch.arange(1, done + 1, dtype=torch.float64) - peak) / self.settings.gpa_std
        share = float((-distances.square() / 2).softmax(0)[-1])
        parameters = list(self.parameters())
        self.average.lerp_(nn.utils.parameters_to_vector(parameters), share)
        if done == epochs:
            for parameter, mean in zip(parameters, self.average.split([p.numel() for p in parameters]), strict=True):
                parameter.copy_(mean.view_as(parameter))

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"average": self.average} | super().adopt(state)

    def own_name(self, original: str) -> str | None:
        match original.split("."):
            case ["image_encoder", "VPT"]:
                return "image_ctx.0"
            case ["image_encoder", "transformer", "resblocks", number, "VPT_shallow"]:
                return f"image_ctx.{number}"
            case ["text_encoder", "transformer", "resblocks", number, "VPT_shallow"]:
                return f"deeper_ctx.{int(number) - 1}"
        return None

    @cached_property
    def _frozen_vectors(self) -> Tensor:
        """[classes, dim]. The original averages the templates' features before it normalises them."""
        tokenize, names = self.task.backbone.tokenizer, self.task.dataset.class_words
        templates = OPENAI_IMAGENET_TEMPLATES[: self.settings.templates]
        each = [self.texts.tower.encode(tokenize([template(name) for name in names])) for template in templates]
        return functional.normalize(torch.stack(each).mean(0), dim=-1)
