#!/usr/bin/env bash
# Test what base2new_train.sh trained on the new classes, or with SUB=base or SUB=all on others.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
usage $# 3 3 "DATASET SEED CFG"

SUB=${SUB:-new}
run=$1/shots_$SHOTS/$TRAINER/$(config_name "$3")/seed$2
launch_test "$1" "$2" "$3" "$OUTPUT/base2new/test_$SUB/$run" "$OUTPUT/base2new/train_base/$run" \
    DATASET.SUBSAMPLE_CLASSES "$SUB"
