"""What a CoOp command line says beside the experiment's settings. Each field's alias is its yacs key."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from despur.options import Options

Subsample = Literal["all", "base", "new"]
_Transform = Literal["random_resized_crop", "random_flip", "center_crop", "normalize"]


def _key(name: str, default: Any) -> Any:
    return Field(default, serialization_alias=name)


class Job(Options):
    trainer: str = _key("TRAINER.NAME", "SAS")
    learner: str = _key("TRAINER.SAS.LEARNER", "prompts")  # of the trainers that are methods
    sas_weight: NonNegativeFloat | None = _key("TRAINER.SAS.LAMBDA", None)  # 2 for SAS, and 0 for the others
    groups: Literal["column", "blur_flip", "attributes"] = _key("TRAINER.GROUPDRO.GROUPS", "column")
    seed: int = _key("SEED", -1)
    output_dir: str = _key("OUTPUT_DIR", "./output")
    resume: str = _key("RESUME", "")
    use_cuda: bool = _key("USE_CUDA", True)

    root: str = _key("DATASET.ROOT", "")
    dataset: str = _key("DATASET.NAME", "")
    shots: int = _key("DATASET.NUM_SHOTS", -1)
    subsample: Subsample = _key("DATASET.SUBSAMPLE_CLASSES", "all")

    backbone: str = _key("MODEL.BACKBONE.NAME", "ViT-B/16")
    init_weights: str = _key("MODEL.INIT_WEIGHTS", "")
    precision: Literal["auto", "fp16", "amp", "bf16", "fp32"] = _key("TRAINER.COOP.PREC", "auto")

    size: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = _key("INPUT.SIZE", (224, 224))
    transforms: tuple[_Transform, ...] = _key("INPUT.TRANSFORMS", ("random_resized_crop", "random_flip", "normalize"))
    crop_scale: tuple[float, float] = _key("INPUT.RRCROP_SCALE", (0.08, 1.0))
    # Preprocessing is bound to the weights. These three are only compared with it.
    interpolation: str = _key("INPUT.INTERPOLATION", "")
    pixel_mean: tuple[float, ...] = _key("INPUT.PIXEL_MEAN", ())
    pixel_std: tuple[float, ...] = _key("INPUT.PIXEL_STD", ())

    test_batch_size: PositiveInt = _key("DATALOADER.TEST.BATCH_SIZE", 32)
    steps_per_line: PositiveInt = _key("TRAIN.PRINT_FREQ", 10)
    epochs_per_kept_checkpoint: int = _key("TRAIN.CHECKPOINT_FREQ", 0)
    no_test: bool = _key("TEST.NO_TEST", False)
    test_split: Literal["test", "val"] = _key("TEST.SPLIT", "test")
    per_class_result: bool = _key("TEST.PER_CLASS_RESULT", False)
