# A whole ResNet-50, from torchvision's weights. OPTIM is the retraining: as many epochs as ERM, at a tenth of the rate,
# since it sees each flagged image many times and would memorise them.
MODEL:
  BACKBONE:
    NAME: "resnet50.tv_in1k"

INPUT:
  SIZE: (224, 224)
  RRCROP_SCALE: (0.7, 1.0)

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32

OPTIM:
  NAME: "adamw"
  LR: 0.000003
  WEIGHT_DECAY: 0.05
  MAX_EPOCH: 4
  LR_SCHEDULER: "cosine"

TRAINER:
  BLURFLIP:
    ERM_EPOCHS: 4
    ERM_LR: 0.00003
