#!/usr/bin/env bash
# Starts RANKS copies of a script under torchrun: launch.sh RANKS SCRIPT [ARGUMENTS...]
# Several nodes: set NNODES, NODE_RANK and MASTER_ADDR, and PORT if 29500 is in use.
set -euo pipefail
tools=$(cd "$(dirname "$0")" && pwd)
ranks=$1 script=$2
shift 2
if ! [[ $ranks =~ ^[1-9][0-9]*$ ]]; then
    echo "the number of ranks must be a positive integer, got '$ranks'" >&2
    exit 2
fi

source "$tools/find_python.sh"

# torchrun would give each rank one thread, however many cores there are.
cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cores > ranks ? cores / ranks : 1))}
export MKL_NUM_THREADS=${MKL_NUM_THREADS:-$OMP_NUM_THREADS}

if [[ ${NNODES:-1} == 1 && -z ${PORT:-} ]]; then
    # Port 0 selects a free port, so that concurrent runs do not collide.
    rendezvous_args=(--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1)
else
    rendezvous_args=(--nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}"
        --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}")
fi
exec "$PYTHON" -m mmlesion.cli.launch "${rendezvous_args[@]}" --nproc-per-node "$ranks" \
    "$tools/$script" "$@" --launcher pytorch
