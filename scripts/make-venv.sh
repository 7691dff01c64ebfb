#!/bin/sh
# Keeps build/venv in step with tests/requirements.txt.
set -eu

if ! cmp -s tests/requirements.txt build/venv/requirements.txt; then
    echo "Installing the Python test tools into build/venv"
    python3 -m venv --clear build/venv
    build/venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
    cp tests/requirements.txt build/venv/requirements.txt
fi
