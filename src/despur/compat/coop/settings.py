"""Typed, frozen settings of one run. Each field names its yacs key; a section's fields are keys under its prefix."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from despur.errors import DespurError
from despur.learners.settings import LearnerSettings
from despur.training.group_dro import GroupDROSettings
from despur.training.schedule import OptimSettings

Trainer = Literal["SAS", "CoOp", "ZeroshotCLIP", "BlurFlip", "GroupDRO"]
Subsample = Literal["all", "base", "new"]
Transform = Literal["random_resized_crop", "random_flip", "center_crop", "normalize"]

# The learner's settings that CoOp has too. Their keys are under TRAINER.COOP.
COOP_FIELDS = ("n_ctx", "ctx_init", "csc", "class_token_position")


def _key(name: str, default: Any, *, recorded: bool = True, least: float = -math.inf) -> Any:
    """A recorded key changes the results, so two runs that differ in it never share an output folder."""
    return field(default=default, metadata={"key": name, "recorded": recorded, "least": least})


def _section(prefix: str, kind: type) -> Any:
    return field(default_factory=kind, metadata={"prefix": prefix})


@dataclass(frozen=True)
class ShieldSettings:
    weight: float = _key("TRAINER.SAS.LAMBDA", 2.0, least=0)
    class_fraction: float = 0.1
    pseudo_batch_size: int = _key("TRAINER.SAS.PSEUDO_BATCH_SIZE", 16, least=1)
    screen: bool = False
    # What these hold is recorded, not where they are.
    core_attr_path: str = _key("TRAINER.SAS.CORE_ATTR_PATH", "", recorded=False)
    noncore_attr_path: str = _key("TRAINER.SAS.NONCORE_ATTR_PATH", "", recorded=False)
    spurious_attr_path: str = _key("TRAINER.SAS.SPURIOUS_ATTR_PATH", "", recorded=False)
    pseudo_imgs_dir: str = _key("TRAINER.SAS.PSEUDO_IMGS_DIR", "", recorded=False)

    def __post_init__(self) -> None:
        if not 0 < self.class_fraction <= 1:
            raise DespurError(f"class_fraction is {self.class_fraction}. Use a share above 0 and at most 1.")


@dataclass(frozen=True)
class Settings:
    trainer: Trainer = _key("TRAINER.NAME", "SAS")
    seed: int = _key("SEED", -1)
    output_dir: str = _key("OUTPUT_DIR", "./output", recorded=False)
    resume: str = _key("RESUME", "", recorded=False)
    use_cuda: bool = _key("USE_CUDA", True, recorded=False)

    root: str = _key("DATASET.ROOT", "", recorded=False)
    dataset: str = _key("DATASET.NAME", "")
    shots: int = _key("DATASET.NUM_SHOTS", -1)
    subsample: Subsample = _key("DATASET.SUBSAMPLE_CLASSES", "all")

    backbone: str = _key("MODEL.BACKBONE.NAME", "ViT-B/16")
    init_weights: str = _key("MODEL.INIT_WEIGHTS", "")
    precision: Literal["auto", "fp16", "amp", "bf16", "fp32"] = _key("TRAINER.COOP.PREC", "auto")

    size: tuple[int, ...] = _key("INPUT.SIZE", (224, 224))
    transforms: tuple[Transform, ...] = _key("INPUT.TRANSFORMS", ("random_resized_crop", "random_flip", "normalize"))
    crop_scale: tuple[float, ...] = _key("INPUT.RRCROP_SCALE", (0.08, 1.0))
    cached_views: int = _key("INPUT.CACHED_VIEWS", 4, least=0)  # 0: a fresh view on every step
    cache_limit_gb: float = _key("INPUT.CACHE_LIMIT_GB", 20.0, least=0)
    # Preprocessing is bound to the weights. These three are only compared with it.
    interpolation: str = _key("INPUT.INTERPOLATION", "", recorded=False)
    pixel_mean: tuple[float, ...] = _key("INPUT.PIXEL_MEAN", (), recorded=False)
    pixel_std: tuple[float, ...] = _key("INPUT.PIXEL_STD", (), recorded=False)

    batch_size: int = _key("DATALOADER.TRAIN_X.BATCH_SIZE", 32, least=1)
    test_batch_size: int = _key("DATALOADER.TEST.BATCH_SIZE", 32, recorded=False, least=1)
    workers: int = _key("DATALOADER.NUM_WORKERS", 4, recorded=False, least=0)
    steps_per_line: int = _key("TRAIN.PRINT_FREQ", 10, recorded=False, least=1)
    epochs_per_kept_checkpoint: int = _key("TRAIN.CHECKPOINT_FREQ", 0, recorded=False)

    no_test: bool = _key("TEST.NO_TEST", False, recorded=False)
    test_split: Literal["test", "val"] = _key("TEST.SPLIT", "test")
    final_model: Literal["last_step", "best_val", "best_val_group"] = _key("TEST.FINAL_MODEL", "last_step")
    per_class_result: bool = _key("TEST.PER_CLASS_RESULT", False, recorded=False)

    groups: Literal["column", "blur_flip", "attributes"] = _key("TRAINER.GROUPDRO.GROUPS", "column")
    # Of the plain training that blur-flip looks at. 0 means as under OPTIM.
    erm_epochs: int = _key("TRAINER.BLURFLIP.ERM_EPOCHS", 0, least=0)
    erm_lr: float = _key("TRAINER.BLURFLIP.ERM_LR", 0.0, least=0)

    optim: OptimSettings = _section("OPTIM", OptimSettings)
    learner: LearnerSettings = _section("TRAINER.SAS", LearnerSettings)
    shield: ShieldSettings = _section("TRAINER.SAS", ShieldSettings)
    group_dro: GroupDROSettings = _section("TRAINER.GROUPDRO", GroupDROSettings)

    def __post_init__(self) -> None:
        if len(self.crop_scale) != 2 or not 0 < self.crop_scale[0] <= self.crop_scale[1] <= 1:
            raise DespurError(f"INPUT.RRCROP_SCALE is {self.crop_scale}. Use (low, high), above 0 and at most 1.")
        if not self.size or min(self.size) != max(self.size) or self.size[0] < 1:
            raise DespurError(f"INPUT.SIZE is {self.size}. Use a square, such as (224, 224).")

    @property
    def group_source(self) -> str | None:
        return {"BlurFlip": "blur_flip", "GroupDRO": self.groups}.get(self.trainer)
