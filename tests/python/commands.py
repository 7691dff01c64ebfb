"""Runs an `apus` command that ends by itself."""

import json
import subprocess

from serving import PATIENCE


def attempt(apus, *words, **options):
    command = [str(word) for word in (apus, *words)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=PATIENCE, **options
    )


def succeed(apus, *words):
    result = attempt(apus, *words)
    assert result.returncode == 0, result.stderr
    return result


def assert_refused(result, *names):
    """The command failed with one line, which holds every name. `serve` says it as an event too."""
    assert result.returncode == 1, result
    if result.stdout:
        assert result.stderr == f"apus: {json.loads(result.stdout)['detail']}\n"
    assert result.stderr.startswith("apus: ") and result.stderr.count("\n") == 1, result.stderr
    for name in names:
        assert str(name) in result.stderr, result.stderr
