#!/usr/bin/env bash
# One rank per GPU (NCCL), or ranks that share the CPU's cores (gloo).
[[ $# -ge 3 ]] || { echo "usage: $0 CONFIG CHECKPOINT RANKS [options of mmlesion test]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$3" test.py "$1" "$2" "${@:4}"
