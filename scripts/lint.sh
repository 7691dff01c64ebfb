#!/bin/sh
# Checks the sources, or rewrites their format. Usage: lint.sh lint|format
set -eu

tools=build/venv/bin

sources() {
    find . \( -path ./build -o -name '.?*' \) -prune -o -type f \( "$@" \) -print0
}

if [ "$1" = format ]; then
    sources -name '*.[ch]' | xargs -0 clang-format -i
    $tools/ruff check --quiet --select I --fix
    $tools/ruff format
    exit
fi

# Every tool runs, so that one pass shows all that is wrong.
status=0
sources -name '*.[ch]' | xargs -0 clang-format --dry-run --Werror || status=1
$tools/ruff check || status=1
$tools/ruff format --check || status=1
sources -name '*.py' ! -path './tests/*' | xargs -0 -r $tools/mypy --strict || status=1
# Holding a file's report until it is complete keeps parallel reports apart, and passes quiet.
# shellcheck disable=SC2016 # The inner shell expands these.
sources -name '*.c' | xargs -0 -n 1 -P "$(nproc)" sh -c '
    report=$(clang-tidy -p build --quiet "$0" 2>&1) || { printf "%s\n" "$report"; exit 1; }
' || status=1
exit $status
