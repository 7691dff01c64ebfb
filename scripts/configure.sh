#!/bin/sh
# Prepares a CMake build folder. Usage: configure.sh FOLDER [CMAKE_OPTION...]
set -eu

folder=$1
shift
if ! command -v cmake >/dev/null; then
    echo "CMake is missing. scripts/install-packages.sh build installs all that Apus needs." >&2
    exit 1
fi
if [ ! -e "$folder/CMakeCache.txt" ] && command -v ninja >/dev/null; then
    set -- -G Ninja "$@"
elif [ $# -eq 0 ] && { [ -e "$folder/build.ninja" ] || [ -e "$folder/Makefile" ]; }; then
    exit 0
fi
cmake -S . -B "$folder" --log-level=WARNING "$@"
