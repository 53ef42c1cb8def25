"""Every yacs key, with the setting that it stands for."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import BaseModel

from despur.compat.coop.job import Job
from despur.experiment.settings import Settings
from despur.learners.base import LEARNERS, Learner
from despur.training.group_dro import GroupDROSettings
from despur.training.schedule import OptimSettings

# Keys that are one of the experiment's settings, with the default that they have here: the papers' protocol.
_SETTINGS = {
    "DATALOADER.TRAIN_X.BATCH_SIZE": ("batch_size", 32),
    "DATALOADER.NUM_WORKERS": ("workers", 4),
    "INPUT.CACHED_VIEWS": ("cached_views", 4),
    "INPUT.CACHE_LIMIT_GB": ("cache_limit_gb", 20.0),
    "TRAIN.TRACKERS": ("tracker", None),
    "TEST.FINAL_MODEL": ("final_model", "last_step"),
    "TRAINER.BLURFLIP.ERM_EPOCHS": ("erm_epochs", 0),
    "TRAINER.BLURFLIP.ERM_LR": ("erm_lr", 0.0),
    "TRAINER.SAS.CLASS_FRACTION": ("sas_fraction", 0.1),
    "TRAINER.SAS.PSEUDO_BATCH_SIZE": ("pseudo_batch_size", 16),
    "TRAINER.SAS.PROMPTED_CATEGORIES": ("prompted_categories", False),
    "TRAINER.SAS.SCREEN": ("screen", False),
    "TRAINER.SAS.ERASE": ("erase", False),
    "TRAINER.SAS.SWAPS": ("swaps", False),
    "TRAINER.SAS.INTERVENTION": ("intervention", "exact"),
    "TRAINER.SAS.SUSPECT": ("suspect", None),
    "TRAINER.SAS.IGNORE": ("ignore", None),
    "TRAINER.SAS.OBJECT_BACKBONE": ("object_backbone", ""),
    "TRAINER.SAS.CORE_ATTR_PATH": ("core_attributes", ""),
    "TRAINER.SAS.NONCORE_ATTR_PATH": ("noncore_attributes", ""),
    "TRAINER.SAS.SPURIOUS_ATTR_PATH": ("spurious_attributes", ""),
    "TRAINER.SAS.PSEUDO_IMGS_DIR": ("pseudo_images", ""),
    "TRAINER.SAS.POOL": ("pool", ""),
    "TRAINER.SAS.DIFFUSION_MODEL": ("diffusion_model", ""),
    "TRAINER.SAS.VLM": ("vlm", ""),
    "TRAINER.SAS.VLM_URL": ("vlm_url", ""),
}
# These change no result, or are recorded by what they hold and not by where it lies.
UNRECORDED = (
    *("OUTPUT_DIR", "RESUME", "USE_CUDA", "DATASET.ROOT", "TRAIN.", "TEST.NO_TEST", "TEST.PER_CLASS_RESULT"),
    *("INPUT.INTERPOLATION", "INPUT.PIXEL_", "DATALOADER.TEST.", "DATALOADER.NUM_WORKERS"),
    *(f"TRAINER.SAS.{name}" for name in ("CORE_", "NONCORE_", "SPURIOUS_", "PSEUDO_IMGS", "POOL", "VLM", "DIFFUSION")),
)
# CoOp's files and flags set these, and its own CoOp trainer does not read them either.
UNUSED = "VERBOSE", "MODEL.HEAD.NAME", "DATASET.SOURCE_DOMAINS", "DATASET.TARGET_DOMAINS"


@dataclass(frozen=True)
class Key:
    section: str  # job, settings, optim, group_dro, learner or precision
    field: str
    kind: Any
    default: Any


def all_keys() -> dict[str, Key]:
    keys = {str(field.serialization_alias): _key("job", Job, name) for name, field in Job.model_fields.items()}
    for key, (name, default) in _SETTINGS.items():
        keys[key] = Key("settings", name, str if default == "" else _key("", Settings, name).kind, default)
    keys |= {f"OPTIM.{name.upper()}": _key("optim", OptimSettings, name) for name in OptimSettings.model_fields}
    for each in fields(GroupDROSettings):
        keys[f"TRAINER.GROUPDRO.{each.name.upper()}"] = Key("group_dro", each.name, each.type, each.default)
    for learner in LEARNERS.values():
        keys |= learner_keys(learner)
        if learner.trainer:
            keys.setdefault(precision_key(learner), _key("precision", Job, "precision"))
    return keys


def other_spellings() -> dict[str, str]:
    """A trainer whose keys are in another's group, as KgCoOp's are in CoOp's, also takes them under its own name."""
    return {
        f"TRAINER.{learner.trainer.upper()}.{key.rpartition('.')[2]}": key
        for learner in LEARNERS.values()
        if learner.trainer
        for key in (*learner_keys(learner), precision_key(learner))
    }


def precision_key(learner: type[Learner]) -> str:
    return f"{_group(learner)}.PREC"


def learner_keys(learner: type[Learner]) -> dict[str, Key]:
    names = learner.Settings.model_fields
    return {f"{_group(learner)}.{name.upper()}": _key("learner", learner.Settings, name) for name in names}


def _group(learner: type[Learner]) -> str:
    return "TRAINER." + (learner.key_group or learner.name).upper().replace("-", "")


def _key(section: str, model: type[BaseModel], name: str) -> Key:
    field = model.model_fields[name]
    return Key(section, name, Annotated[field.annotation, None, *field.metadata], field.default)
