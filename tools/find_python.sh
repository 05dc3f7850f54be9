# Sourced by the launch scripts, which set $tools. Sets PYTHON unless it is already set.
# Uses the active environment if it has mmlesion, else the one that `make install` created.
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python3
    if ! command -v mmlesion >/dev/null && [[ -x $tools/../.venv/bin/python ]]; then
        PYTHON=$tools/../.venv/bin/python
    fi
fi
