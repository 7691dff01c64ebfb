"""Claude Code and Codex edit a file through a scripted server, set up as docs/agents.md says.

`make test-agents` runs this, in a network namespace of its own.
"""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest
from commands import succeed
from scripted import SYNTAXES, scripted_server
from serving import PATIENCE, TINY_CONFIG

MANUAL = Path(__file__).resolve().parents[2] / "docs/agents.md"
BEFORE, AFTER = 'def greet():\n    return "marmalade"\n', 'def greet():\n    return "007"\n'
PATCH = """*** Begin Patch
*** Update File: greet.py
@@
-    return "marmalade"
+    return "007"
*** End Patch
"""
FINAL_WORDS = "The greeting is changed."


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-agents`"


@pytest.fixture(scope="module")
def model(apus, tmp_path_factory):
    """With one layer a prompt of 50,000 bytes needs no attention but for its last."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "tiny.json").write_text(json.dumps(TINY_CONFIG | {"num_hidden_layers": 1}))
    succeed(apus, "synth", folder / "tiny.json", "--bits", 8, "--out", folder / "tiny")
    return folder / "tiny"


@pytest.fixture(params=SYNTAXES)
def server(request, build, model):
    with scripted_server(build, model, request.param) as script:
        yield script


@pytest.fixture
def home(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/greet.py").write_text(BEFORE)
    return tmp_path


def settings(heading, server):
    """The first block of code under a heading of the manual."""
    block = re.search(rf"(?s)## {heading}\n.*?```\w+\n(.*?)```", MANUAL.read_text())[1]
    return block.replace("http://127.0.0.1:5413", server.url)


def run_task(server, home, command, environment, read, edit):
    reply = server.syntax.reply
    server.say(
        reply(reasoning="First I read.", calls=[read]),
        reply(reasoning="Now I edit.", calls=[edit]),
        reply(FINAL_WORDS),
    )
    result = subprocess.run(
        [*command, "Change the greeting."],
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"} | environment,
        cwd=home / "project",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (result.returncode, result.stdout.strip()) == (0, FINAL_WORDS), result.stderr
    assert (home / "project/greet.py").read_text() == AFTER
    assert ["marmalade" in prompt for prompt in server.prompts] == [False, True, True]
    assert "request failed" not in server.log()
    counts = re.findall(r"(\d+) prompt tokens, (\d+) cached", server.log())
    (first, _), (second, reused), (_, reused_next) = (map(int, pair) for pair in counts)
    print(f"reused {reused} of {first} tokens, then {reused_next} of {second}")
    assert reused >= 0.95 * first and reused_next >= 0.95 * second


def test_claude_code(build, server, home):
    program = build / "agents/claude_agent_sdk/_bundled/claude"
    environment = dict(re.findall(r"export (\w+)=(\S+)", settings("Claude Code", server)))
    file = {"file_path": str(home / "project/greet.py")}
    edit = ("Edit", file | {"old_string": '    return "marmalade"\n', "new_string": AFTER[13:]})
    command = [program, "--permission-mode", "acceptEdits", "--print"]
    run_task(server, home, command, environment, ("Read", file), edit)


@pytest.mark.parametrize("is_known", [False, True], ids=["shell", "custom_tool"])
def test_codex(build, server, home, is_known):
    """Codex declares its patch tool only to a model whose name it knows."""
    program = build / "agents/codex_cli_bin/bin/codex"
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(settings("Codex", server))
    command = [program, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write"]
    edit = ("exec_command", {"cmd": "sed -i s/marmalade/007/ greet.py"})
    if is_known:
        command += ["--model", "gpt-5.5"]
        edit = ("apply_patch", {"input": PATCH})
    run_task(server, home, command, {}, ("exec_command", {"cmd": "cat greet.py"}), edit)
