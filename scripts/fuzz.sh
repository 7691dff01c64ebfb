#!/bin/sh
# Builds the fuzzer and runs its targets in turn. Usage: fuzz.sh FOLDER SECONDS [TARGET...]
# What each has learned stays in FOLDER/corpus, and an input that fails goes to FOLDER/found.
set -eu

folder=$1
seconds=$2
shift 2
cmake --build "$folder" --parallel "$(nproc)" --target apus_fuzz
fuzzer=$folder/tests/fuzz/apus_fuzz

status=0
for target in ${*:-$("$fuzzer")}; do
    mkdir -p "$folder/corpus/$target" "$folder/found"
    log=$folder/$target.log
    if "$fuzzer" "$target" "$folder/corpus/$target" -max_total_time="$seconds" -timeout=60 \
        -artifact_prefix="$folder/found/$target-" 2>"$log"; then
        echo "$target: $(tail -n 1 "$log")"
    else
        echo "$target: FAILED, see $log"
        status=1
    fi
done
exit $status
