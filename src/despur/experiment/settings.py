"""The settings of an experiment, whichever interface starts it. The command line's options are made from these."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from despur.backbone.names import local_weights
from despur.errors import DespurError
from despur.options import Options, checked
from despur.shortcuts.attributes.vlm.settings import VLMSettings

if TYPE_CHECKING:  # these import torch, and --help does not
    from despur.learners.base import Learner
    from despur.training.group_dro import GroupDROSettings
    from despur.training.schedule import OptimSettings

STAGES = ("attributes", "probe", "pseudo", "groups", "train", "evaluate", "report")
NOT_IN_A_SCAN = ("pseudo", "train")


def _as_mapping(given: Any) -> Any:
    if not isinstance(given, str | list):
        return given
    pairs = [str(pair).partition("=") for pair in ([given] if isinstance(given, str) else given)]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("Write each as NAME=VALUE")
    return {name.strip().replace("-", "_").lower(): value for name, _, value in pairs}


def _as_place(name: Any) -> Any:
    return local_weights(str(name)) or str(name)


_File = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_Weights = Annotated[str, BeforeValidator(_as_place)]
_Texts = Annotated[
    list[str] | None, BeforeValidator(lambda given: [given] if isinstance(given, str) else given or None)
]
_Pairs = Annotated[dict[str, Any], BeforeValidator(_as_mapping)]


def _option(default: Any, stage: str, text: str, **bounds: Any) -> Any:
    """`stage` is the first that the setting bears on. "steps" is the part of training that runs the loop."""
    return Field(default, description=text, json_schema_extra={"stage": stage}, **bounds)


class Settings(Options):
    backbone: _Weights | None = _option(
        None, "data", "For the whole image and for text. The default is SigLIP 2, or ViT-B/16 for other learners."
    )
    object_backbone: _Weights | None = _option(
        None, "data", "For the object and its surroundings: dinov2, a timm name or folder, or none."
    )
    subject: str | None = _option(None, "data", "The column whose images must stay together, such as a patient's id.")
    shots: int | None = _option(None, "data", "Train on this many images a class.", ge=1)
    all: bool = _option(False, "data", "Have a scan look at every image, and not at a sample of a large set.")
    seed: int = _option(0, "data", "Decides which images are held out, drawn and swapped.", ge=0, le=2**32)
    words: _File | None = _option(None, "data", "A file that gives words for classes such as 0 or n0144.")
    device: Annotated[str, BeforeValidator(str)] | None = _option(
        None, "data", "cpu, cuda or mps. The default is the fastest there is."
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = _option("auto", "data", "Of the frozen towers.")
    view: Literal["whole", "centre"] = _option(
        "whole", "data", "What SAP and training by steps see: the image squashed, or its centre as in the papers."
    )

    core_attributes: _File | None = _option(None, "attributes", "A file of them. They also describe the classes.")
    noncore_attributes: _File | None = _option(None, "attributes", "A file of them, in place of the vocabulary.")
    vlm: str | None = _option(None, "attributes", "Ask this vision-language model instead of using the vocabulary.")
    vlm_url: str | None = _option(None, "attributes", "An OpenAI-compatible server, or `openai`. Images go there.")
    vlm_questions: _File | None = _option(None, "attributes", "A JSON or YAML file that rewords the questions.")
    vlm_images: int = _option(VLMSettings.images_per_class, "attributes", "Images shown for each class.")
    vlm_short: bool = _option(False, "attributes", "Ask short single questions, which suit small models.")
    vlm_concurrency: int = _option(VLMSettings.concurrency, "attributes", "Requests under way at a time.")
    vlm_timeout: float = _option(VLMSettings.timeout_seconds, "attributes", "Seconds to wait for one reply.")
    vlm_extra_body: str | None = _option(None, "attributes", "A JSON object of fields to add to every request.")

    suspect: _Texts = _option(None, "probe", 'Try this too: "a ruler|no ruler". May be repeated.')
    ignore: _Texts = _option(None, "probe", "A suspect that is part of the class. May be repeated.")
    screen: bool = _option(True, "probe", "Name the findings' words. Without: what the paper's γ rule picks.")
    spurious_attributes: _File | None = _option(None, "probe", "A file of them, in place of probing.")

    pool: _File | None = _option(None, "pseudo", "Retrieve pseudo images from this folder instead of cropping.")
    diffusion: bool = _option(False, "pseudo", "Generate pseudo images instead of cropping.")
    diffusion_model: str | None = _option(None, "pseudo", "A diffusers model or folder. Implies --diffusion.")
    pseudo_images: _File | None = _option(None, "pseudo", "A folder that holds them already, in CLASS/ATTRIBUTE/.")

    groups: Literal["attributes", "blur-flip", "column", "none"] = _option(
        "attributes", "groups", "Where groups come from."
    )

    learner: str = _option("head", "train", "What is trained: head, prompts, tower or any other registered learner.")
    learner_option: _Pairs = _option({}, "train", "A setting of the learner, such as rank=4. May be repeated.")
    intervention: Literal["auto", "full", "exact"] = _option(
        "auto", "train", "auto drops the parts that held-out images reject. exact tunes nothing, and trains by steps."
    )
    balance: bool = _option(True, "train", "Weigh the groups alike.")
    group_dro: bool = _option(False, "train", "Weigh the groups adversarially (GroupDRO).")
    swaps: bool = _option(True, "train", "Also train on images given other classes' surroundings or style.")
    erase: bool = _option(True, "train", "Take the findings' directions out of the features.")
    sas_weight: float = _option(2.0, "train", "λ, the weight of L_pse. 0 switches it off.", ge=0, le=1e6)
    sas_fraction: float = _option(0.1, "train", "The share of classes, by SCR, that get L_pse.", ge=0, le=1)

    optim: _Pairs = _option({}, "steps", "A setting of the optimiser, such as lr=0.01 or max_epoch=5. May be repeated.")
    group_dro_option: _Pairs = _option({}, "steps", "A setting of GroupDRO's loss, such as btl=true. May be repeated.")
    batch_size: int | None = _option(None, "steps", "Images a step. The default is the learner's.", ge=1)
    pseudo_batch_size: int = _option(8, "steps", "Pseudo images a step.", ge=1)
    prompted_categories: bool = _option(False, "steps", "Prompt learners read pseudo categories through their prompt.")
    crop_scale: tuple[float, float] | None = _option(
        None, "steps", "Crop at random, to between these shares of the area."
    )
    flip: bool = _option(False, "steps", "Mirror images at random.")
    cached_views: int = _option(4, "steps", "Random views of each image, taken in turn. 0: new on every step.", ge=0)
    cache_limit_gb: float = _option(20.0, "steps", "Past this size, inputs are encoded on every pass.", ge=0)
    final_model: Literal["last_step", "best_val", "best_val_group"] = _option(
        "last_step", "steps", "Which epoch is kept: the last, or the best on the validation split."
    )
    erm_epochs: int = _option(0, "steps", "Of the plain training that blur-flip looks at. 0: as the main one.", ge=0)
    erm_lr: float = _option(0.0, "steps", "Its learning rate. 0: as the main one.", ge=0)
    tracker: _Texts = _option(
        None, "steps", "Send the training curves to tensorboard, wandb or the like. May be repeated."
    )
    workers: int = _option(4, "steps", "Threads that load batches ahead of a GPU.", ge=0)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for name, field in type(self).model_fields.items():
            if name.startswith("vlm_") and getattr(self, name) != field.default and not self.vlm:
                raise DespurError(f"{flag(name)} needs a model. Name one with --vlm.")
        if sum(map(bool, (self.pool, self.diffusion or self.diffusion_model, self.pseudo_images))) > 1:
            raise DespurError(
                "Pseudo images have one source. Give only one of --pool, --diffusion and --pseudo-images."
            )
        if self.pool and not self.pool.is_dir():
            raise DespurError(f"{self.pool} is not a folder. Give --pool a folder of images.")
        if self.crop_scale and not 0 < self.crop_scale[0] <= self.crop_scale[1] <= 1:
            raise DespurError(
                f"The scale of random crops is {self.crop_scale}. Use low and high, above 0 and at most 1."
            )
        if self.group_dro and self.groups == "none":
            raise DespurError("GroupDRO needs groups. Take them from attributes, blur-flip or a column.")
        _ = self.vlm_settings
        return self

    @classmethod
    def name_of(cls, path: Sequence[str]) -> str:
        return flag(".".join(path))

    @property
    def learner_class(self) -> type[Learner]:
        from despur.learners.base import LEARNERS

        return LEARNERS.find(self.learner)

    @property
    def learner_settings(self) -> Options:
        return self.learner_class.Settings(**{**self.learner_class.default_options, **self.learner_option})

    def optim_settings(self, default_epochs: int) -> OptimSettings:
        defaults = {"lr_scheduler": "cosine", "max_epoch": default_epochs}
        return self.learner_class.default_optim.changed(**defaults | self.optim)

    @property
    def group_dro_settings(self) -> GroupDROSettings:
        from despur.training.group_dro import GroupDROSettings

        return checked(self.group_dro_option, GroupDROSettings, "--group-dro-option")

    @property
    def chosen_backbone(self) -> str:
        return self.backbone or self.learner_class.default_backbone

    @property
    def is_stepped(self) -> bool:
        """Whether the model is trained by gradient steps, and not solved exactly."""
        wants_steps = self.group_dro or self.optim or self.final_model != "last_step" or self.crop_scale or self.flip
        return not self.learner_class.is_convex or bool(wants_steps) or self.intervention == "exact"

    @property
    def uses_findings(self) -> bool:
        return self.screen or self.erase or self.swaps or self.groups == "attributes" or self.intervention != "exact"

    @property
    def uses_validation(self) -> bool:
        return self.final_model != "last_step" or (self.group_dro and self.group_dro_settings.automatic_adjustment)

    @property
    def vlm_settings(self) -> VLMSettings | None:
        if not self.vlm:
            return None
        return VLMSettings(
            model=self.vlm,
            base_url=self.vlm_url,
            questions=self.vlm_questions,
            images_per_class=self.vlm_images,
            short_questions=self.vlm_short,
            concurrency=self.vlm_concurrency,
            timeout_seconds=self.vlm_timeout,
            extra_body=self.vlm_extra_body,
        )

    def as_json(self, *stages: str) -> dict[str, Any]:
        """Those of the stages, or else all."""
        return self.model_dump(mode="json", include={name for name in dict(self) if stage_of(name) in stages} or None)

    def as_flags(self) -> list[str]:
        """The options that differ from the defaults."""
        flags = []
        for name, value in self:
            if value == type(self).model_fields[name].default:
                continue
            if isinstance(value, bool):
                flags.append(flag(name if value else f"no_{name}"))
            elif isinstance(value, tuple):
                flags += [flag(name), *map(str, value)]
            else:
                items = [f"{key}={each}" for key, each in value.items()] if isinstance(value, dict) else value
                for item in items if isinstance(items, list) else [items]:
                    flags += [flag(name), str(item)]
        return flags


def stage_of(name: str) -> str:
    extra: Any = Settings.model_fields[name].json_schema_extra
    return str(extra["stage"])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
