"""The completions, in the shells themselves, and the manual page through groff."""

import os
import re
import shutil
import subprocess

import pytest
from commands import assert_refused, attempt, succeed
from pseudo_terminal import on_terminal

# What is typed, and what a tab makes of it.
CASES = {
    "apus qua": "apus quantize",
    "apus help qua": "apus help quantize",
    "apus run --no-h": "apus run --no-history",
    "apus --idle-": "apus --idle-unload",
    "apus plan --gpu-kernels g": "apus plan --gpu-kernels general",
    "apus plan --device=cu": "apus plan --device=cuda",
    "apus run --model own": "apus run --model owner/model",
    "apus rm own": "apus rm owner/model",
    "apus score --threads 2 boo": "apus score --threads 2 book.txt",
    "apus completions f": "apus completions fish",
    "apus plan --idle-": "apus plan --idle-",
}
SHELLS = {
    "bash": (["bash", "--norc"], "source ./script; PS1=$'\\x25 '"),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -uD; source ./script; PS1=$'\\x25\\x25 '"),
}


@pytest.fixture
def environment(apus, byte_model, tmp_path, monkeypatch):
    shutil.copytree(byte_model, tmp_path / "cache/owner/model")
    (tmp_path / "book.txt").touch()
    monkeypatch.chdir(tmp_path)
    path = f"{apus.parent}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "cache")}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes(apus, environment, tmp_path, shell):
    (tmp_path / "script").write_text(succeed(apus, "completions", shell).stdout)
    command, setup = SHELLS[shell]
    with on_terminal(command, environment) as terminal:
        terminal.type(f"{setup}; bindkey -e\r")
        terminal.expect(rb"\n(?s:.*)% (\x1b\[K|$)")
        for number, typed in enumerate(CASES):
            # Ctrl-A and Ctrl-E wrap the completed line in a command that records it.
            terminal.type(f"{typed}\t\x01echo \x05 >> lines; echo done$(({number}))\r")
            terminal.expect(rb"done%d\r\n(?s:.*)%% " % number)
    lines = (tmp_path / "lines").read_text().splitlines()
    assert [line.rstrip("=") for line in lines] == list(CASES.values())


def test_fish_completes(apus, environment, tmp_path):
    (tmp_path / "script").write_text(succeed(apus, "completions", "fish").stdout)
    questions = "; ".join(f"complete -C '{typed}'; echo +" for typed in CASES)
    command = ["fish", "--no-config", "-c", f"source script; {questions}"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert not result.stderr
    for (typed, whole), answer in zip(CASES.items(), result.stdout.split("+\n"), strict=False):
        offers = [line.split("\t")[0] for line in answer.splitlines()]
        assert offers[:1] == ([] if typed == whole else [whole.split()[-1]])


def test_another_shell_is_refused(apus):
    assert_refused(attempt(apus, "completions", "csh"), "bash|zsh|fish", "csh")


def test_the_manual_page_says_all_that_the_help_does(apus):
    groff = ["groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=400n"]
    source = succeed(apus, "manual").stdout
    page = subprocess.run(groff, input=source, capture_output=True, text=True, check=True)
    assert not page.stderr
    text = " ".join(page.stdout.split())
    overview = succeed(apus, "help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    for command in re.findall(r"^  (\w+)", overview, re.MULTILINE):
        for line in re.findall(r"^  (.+)", succeed(apus, "help", command).stdout, re.MULTILINE):
            assert " ".join(line.split()) in text
