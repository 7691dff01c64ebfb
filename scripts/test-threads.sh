#!/bin/sh
# Builds and runs the threaded tests of a folder that is configured for ThreadSanitizer.
# Usage: test-threads.sh FOLDER
set -eu

cores=$(nproc)
cmake --build "$1" --parallel "$cores" --target threaded_tests
# Older sanitizers crash under the wide address randomization of newer kernels. Some containers
# forbid turning it off.
fixed="setarch $(uname -m) --addr-no-randomize"
$fixed true 2>/dev/null || fixed=
$fixed ctest --test-dir "$1" --parallel "$cores" -L threaded --output-on-failure --no-tests=error
