#!/usr/bin/env bash
# Test what xd_train.sh trained on the four ImageNet variants.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
usage $# 2 2 "SEED CFG"

for dataset in imagenetv2 imagenet_sketch imagenet_a imagenet_r; do
    bash "$checkout/scripts/SAS/xd_test.sh" "$dataset" "$1" "$2"
done
