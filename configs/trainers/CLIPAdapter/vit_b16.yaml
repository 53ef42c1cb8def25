# The adapter of Gao et al. (2024), trained with CoOp's settings for 100 epochs.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

INPUT:
  SIZE: (224, 224)
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 100
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 0.00001

TRAIN:
  PRINT_FREQ: 25

TRAINER:
  CLIPADAPTER:
    RATIO: 0.2
    REDUCTION: 4
