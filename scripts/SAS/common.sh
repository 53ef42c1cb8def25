# Sourced by the scripts beside it. They read these variables:
#   DATA     the folder that holds the datasets (required)
#   OUTPUT   where runs go (default: output/ in the checkout)
#   TRAINER  SAS (default), CoOp, ZeroshotCLIP, BlurFlip or GroupDRO
#   SHOTS    images a class (default 16)
#   LOADEP   the epoch to test (default: the last)
#   OPTS     further KEY VALUE pairs, separated by spaces
#   ENGINE   despur (default) or dassl
#   PYTHON   the interpreter (default: the checkout's .venv, else python)
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
OUTPUT=${OUTPUT:-$checkout/output}
TRAINER=${TRAINER:-SAS}
SHOTS=${SHOTS:-16}
if [ -z "${PYTHON:-}" ]; then
    PYTHON=python
    [ ! -x "$checkout/.venv/bin/python" ] || PYTHON=$checkout/.venv/bin/python
fi

# usage COUNT LEAST MOST WORDS
usage() {
    if [ "$1" -lt "$2" ] || [ "$1" -gt "$3" ] || [ -z "${DATA:-}" ]; then
        echo "usage: DATA=ROOT bash $0 $4" >&2
        exit 2
    fi
}

# A config's name in output paths. CFG is a name under configs/trainers/, or the path of a YAML file.
config_name() {
    basename "$1" .yaml
}

# launch DATASET SEED CFG OUTPUT_DIR [FLAG...] [KEY VALUE...]
launch() {
    local dataset=$1 seed=$2 config=$3 folder=$4 extra
    shift 4
    read -r -a extra <<<"${OPTS:-}"
    exec "$PYTHON" "$checkout/sas_train.py" \
        --root "$DATA" --seed "$seed" --trainer "$TRAINER" --engine "${ENGINE:-despur}" \
        --config-file "$config" --output-dir "$folder" \
        "$@" DATASET.NAME "$dataset" DATASET.NUM_SHOTS "$SHOTS" ${extra[@]+"${extra[@]}"}
}

# launch_test DATASET SEED CFG OUTPUT_DIR MODEL_DIR [KEY VALUE...]
launch_test() {
    local flags=(--eval-only)
    [ "$TRAINER" = ZeroshotCLIP ] || flags+=(--model-dir "$5" ${LOADEP:+--load-epoch "$LOADEP"})
    launch "${@:1:4}" "${flags[@]}" "${@:6}"
}
