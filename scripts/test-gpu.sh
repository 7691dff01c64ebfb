#!/bin/sh
# Runs a built folder's GPU tests on a real card. Usage: test-gpu.sh FOLDER
set -eu

folder=$1
cores=$(nproc)
# Each process has a context on the card, of about half a gigabyte.
jobs=$((cores < 4 ? cores : 4))

if ! card=$("$folder/tests/gpu/find_card"); then
    echo "These tests need a GPU, but $card." >&2
    exit 1
fi
echo "Testing on the $card"
ctest --test-dir "$folder" --label-regex card --parallel "$jobs" --output-on-failure --no-tests=error
OPENBLAS_NUM_THREADS=1 build/venv/bin/pytest -q -n "$jobs" -m card --build="$folder"

PATH=$PATH:/usr/local/cuda/bin:/opt/cuda/bin
if ! command -v compute-sanitizer >/dev/null; then
    echo "compute-sanitizer, which comes with the CUDA toolkit, is not on PATH." >&2
    exit 1
fi
# shellcheck disable=SC2016 # The inner shell expands these.
for source in tests/gpu/test_*.c; do
    printf '%s\0' memcheck "$folder/${source%.c}" racecheck "$folder/${source%.c}"
done | APUS_SMALL_CASES=1 xargs -0 -n 2 -P "$jobs" sh -c '
    report=$(compute-sanitizer --tool "$0" --error-exitcode 1 "$1" 2>&1) ||
        { printf "%s\n" "$report"; exit 1; }
    echo "$1 is clean under $0"
'
