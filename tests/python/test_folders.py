"""The folders of src/ include only downward, in the order of the table in docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
C_FAMILY = {".c", ".h", ".cu", ".cuh", ".cpp"}

# What lies below, and is still hidden: a pattern of including files, and one of their headers.
HIDDEN = [
    ("(cli|server|api|chat)/", "backend/|checkpoint/(tensor|safetensors)"),
    ("(?!models/)", "models/(families|blocks)"),
    ("(?!backend/|models/[^/]*$)", "backend/(cpu|cuda)/"),
    ("backend/(?!cuda/)", "backend/cuda/"),
    ("text/", "models/|media/|checkpoint/|backend/"),
]

pytestmark = pytest.mark.plain_only


def documented_order():
    section = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)/` \|", section, re.MULTILINE)


def is_allowed(file, header, order):
    if "/" not in header:  # The public header, or one that the build makes.
        return header != "apus.h" or order.index(file.split("/")[0]) <= order.index("api")
    own, other = file.split("/")[0], header.split("/")[0]
    is_hidden = any(re.match(who, file) and re.match(what, header) for who, what in HIDDEN)
    return other in order[order.index(own) :] and ".." not in header and not is_hidden


def faults_in(src):
    order = documented_order()
    files = [path for path in sorted(src.rglob("*")) if path.suffix in C_FAMILY]
    return [
        f"{path.relative_to(src)} includes {header}"
        for path in files
        for header in re.findall(r'^\s*#\s*include\s+"(.*?)"', path.read_text(), re.MULTILINE)
        if not is_allowed(str(path.relative_to(src)), header, order)
    ]


def test_the_table_has_every_folder():
    assert sorted(documented_order()) == sorted(path.name for path in (ROOT / "src").iterdir())


def test_folders_include_only_downward():
    assert faults_in(ROOT / "src") == []


@pytest.mark.parametrize(
    "file, header",
    [
        ("base/a.c", "backend/backend.h"),
        ("base/a.c", "../cli/flags.h"),
        ("base/a.c", "base/../cli/flags.h"),
        ("chat/parse/a.h", "apus.h"),
        ("media/a.c", "models/model.h"),
        ("cli/harness/a.c", "backend/backend.h"),
        ("engine/a.c", "models/families.h"),
        ("models/towers/a.c", "backend/cpu/cpu.h"),
        ("backend/cuda/kernels/a.cu", "models/model.h"),
    ],
)
def test_a_wrong_include_is_found(tmp_path, file, header):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "base/error.h"\n#include "{header}"\n')
    assert faults_in(tmp_path) == [f"{file} includes {header}"]
