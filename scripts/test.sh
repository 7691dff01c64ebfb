#!/bin/sh
# Builds a configured folder and runs its tests. Usage: test.sh FOLDER [PYTEST_OPTION...]
set -eu

folder=$1
shift
cores=$(nproc)
cmake --build "$folder" --parallel "$cores"
ctest --test-dir "$folder" --parallel "$cores" --output-on-failure --no-tests=error
# A file's tests stay in one worker, so that its servers and checkpoints are made once.
# Workers often wait for a server, so there is one more than there are cores. numpy's threads would
# only fight over those.
OPENBLAS_NUM_THREADS=1 \
    build/venv/bin/pytest -q -n $((cores + 1)) --maxprocesses 8 --dist loadfile --build="$folder" "$@"
