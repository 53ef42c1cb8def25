"""How a diffusers pipeline is called. Its defaults suit the base model, and spoil a distilled one's images."""

import inspect
import re
from pathlib import Path
from typing import Any

_STEPS, _FEW_STEPS = 25, 4
_OTHER_FEW_STEPS = {"ZImagePipeline": 8, "Krea2Pipeline": 8}
_FEW_STEP_NAME = re.compile(r"turbo|schnell|lightning|hyper-?sd|lcm", re.I)


def sampling_options(pipeline: Any, model: str, negative_prompts: list[str]) -> dict[str, Any]:
    """Only arguments that the pipeline takes and heeds."""
    known, kind = inspect.signature(pipeline.__call__).parameters, type(pipeline).__name__
    denoiser = (pipeline.components.get("unet") or pipeline.components.get("transformer") or pipeline).config
    embeds_guidance = denoiser.get("guidance_embeds") or denoiser.get("time_cond_proj_dim")
    is_schnell = kind == "FluxPipeline" and not embeds_guidance
    options: dict[str, Any] = {"num_inference_steps": _STEPS}
    if is_schnell or _is_few_step(pipeline, model):
        options["num_inference_steps"] = _OTHER_FEW_STEPS.get(kind, _FEW_STEPS)
        options |= {} if embeds_guidance else {"guidance_scale": 0.0, "true_cfg_scale": 1.0}
        options |= {"max_sequence_length": 256} if is_schnell else {}
    elif "true_cfg_scale" not in known or known["true_cfg_scale"].default > 1:
        options["negative_prompt"] = negative_prompts
    return {name: value for name, value in options.items() if name in known}


def _is_few_step(pipeline: Any, model: str) -> bool:
    """No field says so for every family. Stability's Turbo models differ from their bases only in the schedule."""
    scheduler = pipeline.scheduler
    schedule = scheduler.config.get("timestep_spacing"), scheduler.config.get("prediction_type")
    name = Path(Path(model).as_posix().partition("/snapshots/")[0]).name  # the hub's cache ends in a hash
    return bool(
        pipeline.config.get("is_distilled")
        or type(scheduler).__name__ in ("LCMScheduler", "TCDScheduler")
        or (type(scheduler).__name__.startswith("Euler") and schedule == ("trailing", "epsilon"))
        or _FEW_STEP_NAME.search(name)
    )
