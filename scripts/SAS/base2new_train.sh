#!/usr/bin/env bash
# Train on the base classes, and test on them. Without the last two arguments, SAS probes and mines crops itself.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
usage $# 3 5 "DATASET SEED CFG [SPURIOUS_ATTR_PATH] [PSEUDO_IMGS_DIR]"

launch "$1" "$2" "$3" "$OUTPUT/base2new/train_base/$1/shots_$SHOTS/$TRAINER/$(config_name "$3")/seed$2" \
    DATASET.SUBSAMPLE_CLASSES base ${4:+TRAINER.SAS.SPURIOUS_ATTR_PATH "$4"} ${5:+TRAINER.SAS.PSEUDO_IMGS_DIR "$5"}
