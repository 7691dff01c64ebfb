#!/bin/sh
# Checks the sources, or rewrites their format. Usage: lint.sh lint|format
set -eu

tools=build/venv/bin

sources() {
    find . \( -path ./build -o -name '.?*' \) -prune -o -type f \( "$@" \) -print0
}

c_family() {
    sources -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp'
}

# Tidies the files on its input, with these options after each. Holding a file's report until it is
# complete keeps parallel reports apart, and passes quiet.
tidy() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    xargs -0 -r -I {} -P "$(nproc)" sh -c '
        report=$(clang-tidy --quiet "$0" "$@" 2>&1) || { printf "%s\n" "$report"; exit 1; }
    ' {} "$@"
}

# The C files of this build. Others need headers or a processor that this machine lacks.
built_sources() {
    $tools/python -c '
import json
files = {entry["file"] for entry in json.load(open("build/compile_commands.json"))}
print(*sorted(file for file in files if file.endswith(".c")), sep="\0", end="")'
}

if [ "$1" = format ]; then
    c_family | xargs -0 clang-format -i
    $tools/ruff check --quiet --select I --fix
    $tools/ruff format
    exit
fi

# Every tool runs, so that one pass shows all that is wrong.
status=0
c_family | xargs -0 clang-format --dry-run --Werror || status=1
$tools/ruff check || status=1
$tools/ruff format --check || status=1
sources -name '*.py' ! -path './tests/*' | xargs -0 -r $tools/mypy --strict || status=1
built_sources | tidy -p build || status=1
sources -name absent.c | tidy -- -xc -std=c11 -D_GNU_SOURCE -Isrc || status=1
sources -name '*.c' -path '*/neon/*' |
    tidy -- --target=aarch64-linux-gnu -march=armv8.2-a+dotprod+i8mm -std=c11 -Isrc || status=1
sources -name '*.cu' -path './src/*' |
    tidy -- -xc++ -std=c++17 -Itests/gpu/emulator -Itests -Isrc || status=1
exit $status
