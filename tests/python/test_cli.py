"""The command line: help, errors, and `apus run`."""

import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest
from serving import serve
from wire import post

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "commands.md"


def run(apus, *words, stdin=b""):
    words = [word if isinstance(word, bytes) else str(word) for word in words]
    return subprocess.run([apus, *words], input=stdin, capture_output=True)


def output(apus, *words, stdin=b""):
    result = run(apus, *words, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def assert_fails(result, status, words):
    assert (result.returncode, result.stdout) == (status, b"")
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("apus: ")
    assert words in line


def test_version_and_overview(apus):
    assert re.fullmatch(r"apus \d+\.\d+\.\d+\n", output(apus, "--version"))
    bare = run(apus)
    assert bare.returncode == 2
    assert bare.stderr.decode() == output(apus, "--help") == output(apus, "help")


def test_every_command_has_help_a_valid_example_and_a_place_in_the_manual(apus):
    listing = output(apus, "--help").split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines()]
    assert {"serve", "run"} <= set(commands)
    manual = MANUAL.read_text()
    for command in commands:
        text = output(apus, command, "--help")
        assert text == output(apus, "help", command) == output(apus, command, "-h")
        example = shlex.split(text.split("Example:\n")[1])
        assert output(apus, *example[1:], "--help") == text
        for name in [f"apus {command}", *re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)]:
            assert re.search(rf"{name}\b", manual), name


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sing", "unknown command 'sing'"),
        ("lsit", "unknown command 'lsit'; did you mean list?"),
        ("run --modle x", "unknown flag --modle; did you mean --model?"),
        ("run --temperature=1", "did you mean --temp?"),
        ("--ctx 9", "did you mean --ctx-size?"),
        ("run --prot 1", "unknown flag --prot (see"),
        ("rm", "MODEL is required"),
        ("run", "--model is required"),
        ("--info", "--model is required with --info (see 'apus serve --help')"),
        ("serve --update", "--model is required with --update"),
        ("serve --model", "--model needs a value"),
        ("serve --model --port 0", "--model needs a value"),
        ("serve --model=", "--model cannot be empty"),
        ("serve --colour", "unknown flag --colour"),
        ("serve -m x", "unknown flag -m"),
        ("serve --raw", "does not take --raw"),
        ("serve --model . extra", "unexpected argument 'extra'"),
        ("serve --port 65536", "--port takes a whole number from 0 to 65535, not '65536'"),
        ("serve --port=-1", "--port takes"),
        ("serve --port 80x", "--port takes"),
        ("run --threads 0", "--threads takes"),
        ("run --seed 18446744073709551616", "--seed takes"),
        ("run --temp nan", "--temp takes a number"),
        ("run --top-p 1.5", "--top-p takes a number from 0 to 1"),
        ("run --kv-bits 3", "--kv-bits takes one of 4|8|16|32"),
        ("run --update=1", "--update takes no value"),
        ("run two words", "needs quotes"),
    ],
)
def test_a_wrong_command_line_gets_one_line(apus, line, words):
    assert_fails(run(apus, *line.split()), 2, words)


def test_run_refuses_before_it_loads(apus, byte_model, tmp_path):
    start = ["run", "--model", byte_model]
    assert_fails(run(apus, *start), 1, "give a prompt")
    assert_fails(run(apus, *start, b"\xff"), 1, "the prompt is not UTF-8")
    assert_fails(run(apus, *start, stdin=b"a\xff"), 1, "standard input: not UTF-8")
    assert_fails(run(apus, *start, "--raw", "--system", "a", "b"), 1, "--raw")
    assert_fails(
        run(apus, *start, "--chat-template-file", tmp_path / "no.jinja", "a"), 1, "no.jinja"
    )
    assert_fails(run(apus, "run", "--model", tmp_path, "a"), 1, str(tmp_path))


def test_run_refuses_a_prompt_that_does_not_fit(apus, byte_model):
    result = run(apus, "run", "--model", byte_model, "--ctx-size", 64, "a" * 100)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"apus: prompt is too long" in result.stderr


def test_run_prints_the_servers_reply_and_nothing_else(apus, byte_model):
    settings = {
        "max_tokens": 30,
        "seed": 5,
        "temperature": 0.9,
        "top_k": 50,
        "top_p": 0.9,
        "min_p": 0.01,
        "repetition_penalty": 1.2,
        "presence_penalty": -0.5,
        "frequency_penalty": 0.3,
    }
    flags = (
        "--max-tokens 1 --max-tokens=30 --seed 5 --temp 0.9 --top-k 50 --top-p 0.9 --min-p 0.01 "
        "--repeat-penalty 1.2 --presence-penalty -0.5 --frequency-penalty 0.3"
    )
    start = ["run", "--model", byte_model, *flags.split()]
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "--hi"}]
    with serve(apus, byte_model) as url:
        chat = post(url, "/v1/chat/completions", settings | {"messages": messages})
        raw = post(url, "/v1/completions", settings | {"prompt": "hi\n"})["choices"][0]["text"]

    def as_lines(text):
        return text.removesuffix("\n") + "\n"

    expected = as_lines(chat["choices"][0]["message"]["content"])
    assert output(apus, *start, "--system", "Be brief", "--", "--hi") == expected
    assert output(apus, *start, "--system", "Be brief", stdin=b"\xef\xbb\xbf--hi\r\n") == expected
    assert output(apus, *start, "--raw", "-", stdin=b"hi\n") == as_lines(raw)
    stop = next(letter for letter in raw if letter.isalpha() and letter not in raw[:2])
    cut = output(apus, *start, "--raw", "hi\n", "--stop", stop, "--stop", "never")
    assert cut == as_lines(raw[: raw.index(stop)])


def test_run_reads_a_prompt_from_a_socket(apus, byte_model):
    words = ["run", "--model", byte_model, "--seed", "1", "--max-tokens", "9"]
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(b"hi")
    with theirs:
        piped = subprocess.run([apus, *words], stdin=theirs, capture_output=True, check=True)
    assert piped.stdout.decode() == output(apus, *words, "hi")


def test_run_warns_of_piped_text_that_it_does_not_read(apus, byte_model):
    words = ["run", "--model", byte_model, "--max-tokens", 1]
    assert b"standard input is not read" in run(apus, *words, "Sum up", stdin=b"notes").stderr
    assert (
        b"warning" not in run(apus, *words, "Sum up").stderr + run(apus, *words, stdin=b"a").stderr
    )


def test_a_full_disk_is_a_failure(apus, byte_model):
    with open("/dev/full", "wb") as full:
        for words in [["--version"], ["run", "--model", byte_model, "--seed", "1", "hi"]]:
            result = subprocess.run([apus, *words], stdout=full, stderr=subprocess.PIPE)
            assert result.returncode == 1
            assert b"cannot write to standard output" in result.stderr
