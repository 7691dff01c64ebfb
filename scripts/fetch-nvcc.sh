#!/bin/sh
# Installs conda-forge's CUDA compiler, since Debian 12's is too old. Usage: fetch-nvcc.sh FOLDER
set -eu

if ! command -v micromamba >/dev/null; then
    echo "There is no nvcc. Install the CUDA toolkit, 12.0 or later, or else micromamba." >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge \
    cuda-nvcc-impl=13.0 cuda-cudart-static=13.0
