#!/usr/bin/env bash
# Test what xd_train.sh trained on another dataset.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
usage $# 3 3 "DATASET SEED CFG"

SOURCE=${SOURCE:-imagenet}
run=$TRAINER/$(config_name "$3")_${SHOTS}shots
evaluation=evaluation
[ "$SOURCE" = imagenet ] || evaluation=evaluation_from_$SOURCE
launch_test "$1" "$2" "$3" "$OUTPUT/$evaluation/$run/$1/seed$2" "$OUTPUT/$SOURCE/$run/seed$2"
