#!/usr/bin/env bash
# One task per GPU. srun.sh lists the variables that size the job.
if [[ $# -lt 4 ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [options of mmlesion test]" >&2
    exit 2
fi
exec "$(dirname "$0")/srun.sh" "$1" "$2" test.py "${@:3}"
