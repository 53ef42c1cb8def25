"""Weights that a user brings: a fine-tuned checkpoint, or OpenAI's under a config that does not say so."""

import logging
import math
import pickle
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transformer import QuickGELU
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from despur.errors import DespurError

_WRAPPERS = "state_dict", "model_state_dict", "model"
_NOT_WEIGHTS = "input_resolution", "context_length", "vocab_size"  # in OpenAI's own state dicts


def lone_checkpoint(folder: Path) -> Path | None:
    """open_clip's training writes `.pt` files, which its loader does not look for."""
    if any(file.suffix in (".safetensors", ".bin", ".pth") for file in folder.iterdir()):
        return None
    files = sorted(folder.glob("*.pt"))
    if len(files) > 1:
        raise DespurError(f"{folder} holds several checkpoints. Name one as the backbone, such as {files[-1]}.")
    return files[0] if files else None


def load_checkpoint(model_name: str, file: Path) -> nn.Module:
    """Preprocessing is that of the folder's config, or else of the model's first published weights."""
    tags = open_clip.list_pretrained_tags_by_model(model_name)
    published = open_clip.get_pretrained_cfg(model_name, tags[0]) if tags else None
    logger = logging.getLogger("open_clip.factory")
    was_disabled, logger.disabled = logger.disabled, True  # it would warn that the model is left random
    try:
        model = open_clip.create_model(
            model_name, load_weights=False, pretrained_text=False, force_preprocess_cfg=published
        )
    finally:
        logger.disabled = was_disabled
    try:
        model.load_state_dict(_read_weights(file))
    except RuntimeError as error:
        raise DespurError(
            f"{file} does not fit {model_name} ({str(error).splitlines()[1].strip()[:150]}). "
            "Name the open_clip model that it was trained as."
        ) from None
    return model


def restore_quick_gelu(model: Any) -> None:
    """If the weights are OpenAI's, which were trained with QuickGELU.

    They are known by how they were stored: projections in fp16, and the logit scale in fp32 at its cap of 100.
    """
    projection = getattr(model, "text_projection", None)
    is_half = isinstance(projection, Tensor) and torch.equal(projection, projection.half().float())
    if is_half and abs(model.logit_scale.item() - math.log(100)) < 1e-4:
        for module in list(model.modules()):
            if isinstance(getattr(module, "gelu", None), nn.GELU):
                module.gelu = QuickGELU()


def _read_weights(file: Path) -> dict[str, Tensor]:
    try:
        saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, ValueError:
        saved = None
    if not isinstance(saved, dict):
        raise DespurError(f"{file} is damaged, or holds more than tensors. Save the model's state_dict() alone.")
    weights: Any = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    # DistributedDataParallel and torch.compile each add a word to the names.
    names = {name: str(name).replace("_orig_mod.", "").removeprefix("module.") for name in weights}
    return {plain: weights[name] for name, plain in names.items() if plain not in _NOT_WEIGHTS}
