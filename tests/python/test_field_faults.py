"""The map from faults to tests, in docs/field-faults.md, names only tests that exist."""

import re

from conftest import ROOT


def is_run(file, name):
    if file.endswith(".py"):
        return f"\ndef {name}(" in (ROOT / "tests/python" / file).read_text()
    return f"cmocka_unit_test({name})" in (ROOT / "tests/unit" / file).read_text()


def test_every_fault_has_tests_that_exist():
    page = (ROOT / "docs/field-faults.md").read_text()
    rows = re.findall(r"^\| (?!Fault ).* \| (.*) \|$", page, re.MULTILINE)
    tests = [test.strip("`").split("::") for row in rows for test in row.split("<br>")]
    assert len(rows) >= 45
    assert [test for test in tests if not is_run(*test)] == []
