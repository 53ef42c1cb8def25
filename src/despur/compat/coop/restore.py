"""Putting a checkpoint's weights into a model, unless they were learned for something else."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from despur.compat.coop.checkpoints import read_checkpoint
from despur.compat.coop.model import Model
from despur.compat.coop.record import Record, model_differences
from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.learners.head import AnchoredHead
from despur.learners.network import Network
from despur.learners.prompts import PromptLearner

# CoOp saves the embeddings around its context too: the start token's, and those of the class names.
_AROUND_CONTEXT = ("token_prefix", "token_suffix")


def restore(model: Model, dataset: Dataset, record: Record, path: Path) -> dict[str, Any]:
    """Returns the checkpoint."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint["state_dict"]
    if changed := model_differences(checkpoint.get("record", {}), record):
        raise DespurError(
            f"{path} was trained as another model ({changed}). Use the settings that it was trained with."
        )
    if _is_class_specific(model, saved) and not _same_classes(model, dataset, checkpoint):
        raise DespurError(
            f"{path} has weights of its own for each class, and was trained on other classes than these. "
            "Test it on its own classes, or train shared prompts or the image tower."
        )
    try:
        model.learner.load_state_dict({name: saved[name] for name in saved if name not in _AROUND_CONTEXT})
    except RuntimeError as error:
        raise DespurError(
            f"{path} does not fit this model ({str(error).splitlines()[1].strip()}). "
            "Use the trainer, backbone and TRAINER.COOP keys that it was trained with."
        ) from None
    learner, starts = model.learner, saved.get("token_prefix")
    if isinstance(learner, PromptLearner) and starts is not None and not _alike(starts[0, 0], learner.embeddings[0, 0]):
        raise DespurError(f"{path} was trained on another backbone than {model.settings.backbone}. Use that one.")
    return checkpoint


def _is_class_specific(model: Model, saved: dict[str, Tensor]) -> bool:
    return isinstance(model.learner, Network | AnchoredHead) or ("ctx" in saved and saved["ctx"].dim() == 3)


def _same_classes(model: Model, dataset: Dataset, checkpoint: dict[str, Any]) -> bool:
    if "classes" in checkpoint:
        return bool(checkpoint["classes"] == list(dataset.class_names))
    saved, learner = checkpoint["state_dict"], model.learner
    if not isinstance(learner, PromptLearner) or "token_suffix" not in saved:
        return True  # nothing to compare; the shapes are checked next
    names = learner.embeddings[:, 1 + learner.ctx.shape[-2] :]
    return _alike(saved["token_suffix"][:, : names.shape[1]], names)


def _alike(saved: Tensor, own: Tensor) -> bool:
    """Up to the rounding of fp16."""
    return saved.shape == own.shape and torch.allclose(saved.float(), own.float().cpu(), rtol=1e-2, atol=1e-4)
