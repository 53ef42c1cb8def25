# The base-to-new settings of Zhou et al. (2022).
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

INPUT:
  SIZE: (224, 224)
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 1

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 10
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 0.00001

TRAIN:
  PRINT_FREQ: 200

TRAINER:
  COCOOP:
    N_CTX: 4
    CTX_INIT: "a photo of a"
