"""Find the shortcuts an image classifier learns, name them in words, and train them out."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that importing despur does not import torch.
_HOMES = {
    "BlurFlips": "despur.shortcuts.groups.blur_flip",
    "DespurError": "despur.errors",
    "GroupBalancedSampler": "despur.training.sampling",
    "GroupDROLoss": "despur.training.group_dro",
    "GroupDROSettings": "despur.training.group_dro",
    "SASLoss": "despur.training.sas",
    "ShortcutDetector": "despur.compat.shortkit.shortcut_detector",
    "audit": "despur.experiment.audit",
    "demo": "despur.experiment.demo",
    "detect_blur_flips": "despur.shortcuts.groups.blur_flip",
    "generate_linear_shortcut": "despur.compat.shortkit.synthetic",
    "load": "despur.experiment.classifier",
    "run": "despur.experiment.run",
    "run_stage": "despur.experiment.run",
    "scan": "despur.experiment.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'despur' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
