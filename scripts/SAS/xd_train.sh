#!/usr/bin/env bash
# Train on all classes of ImageNet, or of SOURCE, for cross-dataset transfer and domain shift.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
usage $# 2 4 "SEED CFG [SPURIOUS_ATTR_PATH] [PSEUDO_IMGS_DIR]"

SOURCE=${SOURCE:-imagenet}
launch "$SOURCE" "$1" "$2" "$OUTPUT/$SOURCE/$TRAINER/$(config_name "$2")_${SHOTS}shots/seed$1" \
    ${3:+TRAINER.SAS.SPURIOUS_ATTR_PATH "$3"} ${4:+TRAINER.SAS.PSEUDO_IMGS_DIR "$4"}
