# The base-to-new recipe, for every dataset: see docs/base-to-new.md.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

INPUT:
  SIZE: (224, 224)
  TRANSFORMS: ["normalize"]  # the centre view alone, so each image is encoded once

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 16

OPTIM:
  NAME: "adamw"
  LR: 0.001
  WEIGHT_DECAY: 0.0  # the anchor does its work
  MAX_EPOCH: 25
  LR_SCHEDULER: "cosine"

TRAIN:
  PRINT_FREQ: 50

TRAINER:
  SAS:
    LEARNER: "tower"
    PSEUDO_BATCH_SIZE: 4
