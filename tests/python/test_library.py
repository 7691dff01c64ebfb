"""The example program, and the public header from C++."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@pytest.mark.plain_only
def test_the_example_answers(build, smollm2):
    done = run(build / "example_chat", smollm2, "What is the capital of France? One word.")
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout


def test_the_example_reports_a_bad_model(build, tmp_path):
    done = run(build / "example_chat", tmp_path, "Hello")
    assert done.returncode == 1
    assert str(tmp_path) in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.plain_only
def test_a_program_links_as_the_manual_says(build, tmp_path):
    """A build with CUDA needs no further library."""
    command = re.search(
        r"^cc -Iinclude [^`]*", (ROOT / "docs/library.md").read_text(), re.MULTILINE
    )[0]
    (tmp_path / "program.c").symlink_to(ROOT / "examples/chat.c")
    (tmp_path / "include").symlink_to(INCLUDE)
    (tmp_path / "build").symlink_to(build.resolve())
    done = run("sh", "-c", command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path) in run(tmp_path / "a.out", tmp_path, "Hello").stderr


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_the_header_stands_alone(compiler, standard):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    language = standard.rstrip("0123456789")
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-S", "-o-"]
    program = "#include <apus.h>\nint main(void) { return !apus_version(); }\n"
    done = run(compiler, *flags, "-I", INCLUDE, "-x", language, "-", input=program)
    assert done.returncode == 0, done.stderr
    assert "apus_version" in done.stdout
    assert "_Z12apus_version" not in done.stdout
