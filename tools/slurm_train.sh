#!/usr/bin/env bash
# One task per GPU. srun.sh lists the variables that size the job.
if [[ $# -lt 4 || $4 == -* ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [options of mmlesion train]" >&2
    exit 2
fi
exec "$(dirname "$0")/srun.sh" "$1" "$2" train.py "$3" --work-dir="$4" "${@:5}"
