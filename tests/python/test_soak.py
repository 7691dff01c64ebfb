"""tools/soak.py, for a few seconds."""

import re
import sys

import pytest
from commands import attempt
from conftest import ROOT

pytestmark = pytest.mark.plain_only


def test_a_short_soak_passes(apus):
    """A cache that is still filling would look like a leak, so this one is small."""
    flags = ("--minutes", 0.1, "--rounds", 8, "--clients", 4, "--cache-ram", 1)
    result = attempt(sys.executable, ROOT / "tools/soak.py", "--apus", apus, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"were resident at most, and the limit is 64\n", result.stdout)
    assert result.stdout.endswith("The soak passed.\n")
