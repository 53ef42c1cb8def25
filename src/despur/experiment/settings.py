"""The settings of a run. Free of torch: the command line's options are made from these fields."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from despur.backbone.names import BEST_BACKBONE, PAPERS_BACKBONE, local_weights
from despur.errors import DespurError
from despur.shortcuts.attributes.vlm.settings import VLMSettings

STAGES = ("attributes", "probe", "pseudo", "groups", "train", "evaluate", "report")
NOT_IN_A_SCAN = ("pseudo", "train")


def _option(default: Any, stage: str, text: str) -> Any:
    """`stage` is the first that the setting bears on."""
    return field(default=default, metadata={"stage": stage, "help": text})


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    backbone: str | None = _option(
        None, "data", "For the whole image and for text. The default is SigLIP 2, or ViT-B/16 for prompts and tower."
    )
    object_backbone: str | None = _option(
        None, "data", "For the object and its surroundings: dinov2, a timm name or folder, or none."
    )
    subject: str | None = _option(None, "data", "The column whose images must stay together, such as a patient's id.")
    shots: int | None = _option(None, "data", "Train on this many images a class.")
    seed: int = _option(0, "data", "Decides which images are held out, drawn and swapped.")
    words: Path | None = _option(None, "data", "A file that gives words for classes such as 0 or n0144.")
    device: str | None = _option(None, "data", "cpu, cuda or mps. The default is the fastest there is.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = _option("auto", "data", "Of the frozen towers.")

    vlm: str | None = _option(None, "attributes", "Ask this vision-language model instead of using the vocabulary.")
    vlm_url: str | None = _option(None, "attributes", "An OpenAI-compatible server, or `openai`. Images go there.")
    vlm_questions: Path | None = _option(None, "attributes", "A JSON or YAML file that rewords the questions.")
    vlm_images: int = _option(VLMSettings.images_per_class, "attributes", "Images shown for each class.")
    vlm_short: bool = _option(False, "attributes", "Ask short single questions, which suit small models.")
    vlm_concurrency: int = _option(VLMSettings.concurrency, "attributes", "Requests under way at a time.")
    vlm_timeout: float = _option(VLMSettings.timeout_seconds, "attributes", "Seconds to wait for one reply.")
    vlm_extra_body: str | None = _option(None, "attributes", "A JSON object of fields to add to every request.")

    suspect: list[str] | None = _option(None, "probe", 'Try this too: "a ruler|no ruler". May be repeated.')
    ignore: list[str] | None = _option(None, "probe", "A suspect that is part of the class. May be repeated.")
    screen: bool = _option(True, "probe", "Name the findings' words. Without: what the paper's γ rule picks.")

    pool: Path | None = _option(None, "pseudo", "Retrieve pseudo images from this folder instead of cropping.")
    diffusion: bool = _option(False, "pseudo", "Generate pseudo images instead of cropping.")
    diffusion_model: str | None = _option(None, "pseudo", "A diffusers model or folder. Implies --diffusion.")

    groups: Literal["attributes", "blur-flip", "column"] = _option("attributes", "groups", "Where groups come from.")

    learner: Literal["head", "prompts", "tower"] = _option("head", "train", "What is trained.")
    intervention: Literal["auto", "full"] = _option(
        "auto", "train", "auto drops the parts that held-out images reject."
    )
    balance: bool = _option(True, "train", "Weigh the groups alike.")
    group_dro: bool = _option(False, "train", "Weigh the groups adversarially (GroupDRO).")
    swaps: bool = _option(True, "train", "Also train on images given other classes' surroundings or style.")
    erase: bool = _option(True, "train", "Take the findings' directions out of the features.")
    sas_weight: float = _option(2.0, "train", "λ, the weight of L_pse. 0 switches it off.")
    sas_fraction: float = _option(0.1, "train", "The share of classes, by SCR, that get L_pse.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if get_origin(each.type) is Literal and value not in get_args(each.type):
                raise DespurError(f"{flag(each.name)} is '{value}'. Use one of {', '.join(get_args(each.type))}.")
            if each.name.startswith("vlm_") and value != each.default and not self.vlm:
                raise DespurError(f"{flag(each.name)} needs a model. Name one with --vlm.")
            if value is not None and Path in get_args(each.type):
                object.__setattr__(self, each.name, Path(value).expanduser().absolute())
            elif value is not None and each.name.endswith("backbone"):
                object.__setattr__(self, each.name, local_weights(str(value)) or value)
            elif value is not None and list[str] in get_args(each.type):
                object.__setattr__(self, each.name, [value] if isinstance(value, str) else list(value) or None)
        for name, least, most in (
            ("shots", 1, math.inf),
            ("sas_weight", 0, 1e6),
            ("sas_fraction", 0, 1),
            ("seed", 0, 2**32),
        ):
            if getattr(self, name) is not None and not least <= getattr(self, name) <= most:
                raise DespurError(f"{flag(name)} is {getattr(self, name)}. Use a number from {least} to {most:,}.")
        if self.pool and (self.diffusion or self.diffusion_model):
            raise DespurError("Pseudo images have one source. Give --pool or --diffusion, not both.")
        if self.pool and not self.pool.is_dir():
            raise DespurError(f"{self.pool} is not a folder. Give --pool a folder of images.")
        _ = self.vlm_settings

    @property
    def chosen_backbone(self) -> str:
        return self.backbone or (BEST_BACKBONE if self.learner == "head" else PAPERS_BACKBONE)

    @property
    def is_stepped(self) -> bool:
        """Whether the model is trained by gradient steps, and not solved exactly."""
        return self.learner != "head" or self.group_dro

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

    def as_json(self, stage: str | None = None) -> dict[str, Any]:
        values = {
            each.name: getattr(self, each.name) for each in fields(self) if stage in (None, each.metadata["stage"])
        }
        return {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}

    def as_flags(self) -> list[str]:
        """The options that differ from the defaults."""
        flags = []
        for each in fields(self):
            value = getattr(self, each.name)
            if value == each.default:
                continue
            if isinstance(value, bool):
                flags.append(flag(each.name if value else f"no_{each.name}"))
            else:
                flags += [
                    part
                    for item in (value if isinstance(value, list) else [value])
                    for part in (flag(each.name), str(item))
                ]
        return flags


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
