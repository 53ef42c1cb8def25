"""Find the shortcuts an image classifier learns, name them in words, and train them out."""

from importlib import import_module
from typing import Any

from despur.hub import bound_hub_timeouts
from despur.threads import spin_briefly

bound_hub_timeouts()
spin_briefly()

# Resolved on first use, so that importing despur does not import torch. After a colon is the name at home.
_HOMES = {
    "BlurFlips": "despur.shortcuts.groups.blur_flip",
    "Dataset": "despur.data.dataset",
    "DespurError": "despur.errors",
    "GroupBalancedSampler": "despur.training.sampling",
    "GroupDROLoss": "despur.training.group_dro",
    "GroupDROSettings": "despur.training.group_dro",
    "Images": "despur.shortcuts.images",
    "Learner": "despur.learners.base",
    "Options": "despur.options",
    "SASLoss": "despur.training.sas",
    "Sample": "despur.data.dataset",
    "ShortcutDetector": "despur.compat.shortkit.shortcut_detector",
    "Suspect": "despur.shortcuts.suspect",
    "Unchecked": "despur.shortcuts.suspect",
    "audit": "despur.own_model.audit",
    "demo": "despur.experiment.demo",
    "detect_blur_flips": "despur.shortcuts.groups.blur_flip",
    "export": "despur.experiment.export",
    "generate_linear_shortcut": "despur.compat.shortkit.synthetic",
    "load": "despur.experiment.saved_model",
    "register_learner": "despur.learners.base",
    "register_source": "despur.shortcuts.sources.registry",
    "register_layout": "despur.data.layouts",
    "repair": "despur.own_model.repair",
    "run": "despur.experiment.run",
    "run_stage": "despur.experiment.run",
    "scan": "despur.experiment.run",
    "suspect_from_measure": "despur.shortcuts.suspect:from_measure",
    "suspect_from_texts": "despur.shortcuts.suspect:from_texts",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'despur' has no attribute {name!r}")
    module, _, own_name = _HOMES[name].partition(":")
    return getattr(import_module(module), own_name or name)
