#!/bin/sh
# Installs Claude Code and Codex into BUILD/agents, and runs their tests where they can reach
# nothing but loopback.
#
#   scripts/test-agents.sh BUILD [PYTEST_ARGUMENTS]
set -eu

folder=$1
shift
if ! cmp -s tests/agent-requirements.txt "$folder/agents/requirements.txt"; then
    rm -rf "$folder/agents"
    build/venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps \
        --target "$folder/agents" -r tests/agent-requirements.txt
    cp tests/agent-requirements.txt "$folder/agents/requirements.txt"
fi
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' - \
    build/venv/bin/pytest -q --build="$folder" tests/python/real_agents.py "$@"
