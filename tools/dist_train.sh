#!/usr/bin/env bash
# One rank per GPU (NCCL), or ranks that share the CPU's cores (gloo).
[[ $# -ge 2 ]] || { echo "usage: $0 CONFIG RANKS [options of mmlesion train]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$2" train.py "$1" "${@:3}"
