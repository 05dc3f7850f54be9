#!/usr/bin/env bash
# Starts a script as a Slurm job: srun.sh PARTITION JOB_NAME SCRIPT [ARGUMENTS...]
# As in MMDetection, set GPUS (8), GPUS_PER_NODE (up to 8), CPUS_PER_TASK (5) and SRUN_ARGS.
set -euo pipefail
tools=$(cd "$(dirname "$0")" && pwd)
partition=$1 job_name=$2 script=$3
shift 3
source "$tools/find_python.sh"

GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
read -ra srun_args <<<"${SRUN_ARGS:-}"
read -ra py_args <<<"${PY_ARGS:-}"
exec srun -p "$partition" --job-name="$job_name" --gres="gpu:$GPUS_PER_NODE" \
    --ntasks="$GPUS" --ntasks-per-node="$GPUS_PER_NODE" --cpus-per-task="${CPUS_PER_TASK:-5}" \
    --kill-on-bad-exit=1 ${srun_args[@]+"${srun_args[@]}"} \
    "$PYTHON" -u "$tools/$script" "$@" ${py_args[@]+"${py_args[@]}"} --launcher=slurm
