# A whole ResNet-50, sized for a CPU. OPTIM is the retraining, which must stop before it memorises the small groups.
MODEL:
  BACKBONE:
    NAME: "resnet50.a1_in1k"

INPUT:
  SIZE: (128, 128)
  RRCROP_SCALE: (0.7, 1.0)

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  NAME: "adamw"
  LR: 0.00003
  WEIGHT_DECAY: 0.05
  MAX_EPOCH: 1
  LR_SCHEDULER: "cosine"

TRAINER:
  BLURFLIP:
    ERM_EPOCHS: 3
    ERM_LR: 0.0001
