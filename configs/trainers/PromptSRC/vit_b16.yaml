# The base-to-new settings of Khattak et al. (2023).
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

INPUT:
  SIZE: (224, 224)
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4

OPTIM:
  NAME: "sgd"
  LR: 0.0025
  MAX_EPOCH: 20
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 0.00001

TRAIN:
  PRINT_FREQ: 50

TRAINER:
  PROMPTSRC:
    N_CTX_TEXT: 4
    N_CTX_VISION: 4
    CTX_INIT: "a photo of a"
    PROMPT_DEPTH_TEXT: 9
    PROMPT_DEPTH_VISION: 9
    TEXT_LOSS_WEIGHT: 25.0
    IMAGE_LOSS_WEIGHT: 10.0
    GPA_MEAN: 15.0
    GPA_STD: 1.0
