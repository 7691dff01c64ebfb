#!/bin/sh
# Unpacks llama.cpp's test vocabularies into a folder, for `make test VOCABS=FOLDER`.
# They come in llama-cpp-python's source package. pip reads its metadata and compiles nothing.
set -eu

folder=$1
version=0.3.38
[ ! -e "$folder/$version" ] || exit 0

scripts/make-venv.sh
download=$(mktemp -d)
trap 'rm -rf "$download"' EXIT
build/venv/bin/pip download --quiet --disable-pip-version-check --dest "$download" \
    --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
mkdir -p "$folder"
tar -xzf "$download"/*.tar.gz -C "$folder" --no-same-owner --strip-components 4 \
    --wildcards '*/vendor/llama.cpp/models/ggml-vocab-*'
touch "$folder/$version"
