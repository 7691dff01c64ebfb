"""The README's commands work as they are written, and the manual's links lead somewhere.

The commands run in a stand-in for a fresh clone, with this build's program, and a loopback hub that
has a tiny model under the README's name. `make` only prints its recipes, since it is what runs
these tests: the server that `make run` ends with is run here, and test_packages.py installs and
packages.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from commands import attempt
from conftest import ROOT
from mock_hub import MockHub
from pseudo_terminal import PROMPT, on_terminal
from serving import TINY_CONFIG, start_server

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GREEDY = ("--temp", "0")  # Random weights may draw the end of a reply at once, or never.
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FIRST_MODEL, ADDRESS = re.search(
    r"\((\S+/\S+), \d+ MB\) and serves it on ([\d.]+:\d+)", README
).groups()


def find_commands(text):
    """The lines of shell blocks and the commands in prose, with a model for each placeholder."""
    blocks = "".join(code for language, code in FENCED.findall(text) if language == "sh")
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", text))
    # A bare `apus plan` only names a command.
    inline = [span for span in spans if span == "make" or re.match(r"(?!apus )\S+ ", span)]
    lines = blocks.replace("\\\n", "").splitlines() + inline
    return [re.sub(r"\b(FOLDER_OR_)?ID\b", FIRST_MODEL, line) for line in lines]


COMMANDS = find_commands(README)
TESTED = ("make", "curl", "python3 tools/fits_table.py") + tuple(
    f"build/apus {name}" for name in ("run", "plan", "pull", "list", "rm")
)


def commands(start):
    found = [command for command in COMMANDS if f"{command} ".startswith(f"{start} ")]
    assert found, f"the README has no command that begins with {start!r}"
    return found


class Clone:
    """A folder to type commands in, with a home and a hub of its own."""

    def __init__(self, folder, hub):
        self.folder = folder
        self.hub = hub
        self.environment = {
            "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "HOME": str(folder),
            "HF_ENDPOINT": hub.main.url,
            "CUDA_VISIBLE_DEVICES": "",
        }

    def run(self, command):
        result = attempt(
            "sh", "-c", command, cwd=self.folder, env=self.environment, stdin=subprocess.DEVNULL
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run_only(self, start):
        [command] = commands(start)
        return self.run(command)

    def recipe(self, command):
        """The lines that a command of `make` would run."""
        return self.run(f"{command} --dry-run").replace("\\\n", "").splitlines()


@pytest.fixture
def clone(apus, byte_model, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/apus").symlink_to(apus)
    shutil.copy(ROOT / "Makefile", tmp_path)
    hub = MockHub(model=FIRST_MODEL)
    hub.publish({path.name: path.read_bytes() for path in byte_model.iterdir()})
    yield Clone(tmp_path, hub)
    hub.close()


def test_no_command_goes_untested():
    assert set(COMMANDS) == {command for start in TESTED for command in commands(start)}


@pytest.mark.plain_only
@pytest.mark.parametrize("command", commands("make"))
def test_make_has_the_target_and_its_scripts(clone, command):
    scripts = re.findall(r"\bscripts/\S+", "\n".join(clone.recipe(command)))
    assert scripts
    assert [script for script in scripts if not os.access(ROOT / script, os.X_OK)] == []


@pytest.mark.plain_only
@pytest.mark.parametrize("command", commands("make run"))
def test_make_run_downloads_a_model_and_answers_curl(clone, command):
    if not shutil.which("curl"):
        pytest.skip("there is no curl")
    _, program, subcommand, *flags = shlex.split(clone.recipe(command)[-1])
    assert subcommand == "serve"
    assert set(re.findall(r'ARGS="(.*)"', command)) <= {" ".join(flags[2:])}
    [request] = commands("curl")
    assert f" http://{ADDRESS}/" in request
    # The last --port counts, so the README's own is never opened.
    flags += ["--port", 0, *GREEDY]
    options = {"cwd": clone.folder, "env": clone.environment}
    with start_server(program, None, *flags, **options) as server:
        reply = json.loads(clone.run(request.replace(f"http://{ADDRESS}", server.url)))
    assert "model.safetensors" in clone.hub.downloads()
    assert reply["model"] == FIRST_MODEL
    assert reply["choices"][0]["message"]["content"]


def test_the_address_is_the_default(clone):
    usage = clone.run("build/apus serve --help")
    host, port = re.findall(r"--(?:host|port) .*\(default: (\S+)\)", usage)
    assert f"{host}:{port}" == ADDRESS


@pytest.mark.plain_only
def test_run_chats_on_a_terminal(clone):
    [command] = commands("build/apus run")
    program, *words = shlex.split(command)
    words += [*GREEDY, "--max-tokens", "8"]
    with on_terminal([clone.folder / program, *words], clone.environment) as terminal:
        terminal.expect(PROMPT)
        terminal.enter("Hello")
        terminal.enter(f"/save {clone.folder}/chat.json")
        terminal.type("/exit\r")
        assert terminal.wait() == 0
    saved = json.loads((clone.folder / "chat.json").read_text())
    assert [message["role"] for message in saved["messages"]] == ["user", "assistant"]


@pytest.mark.plain_only
def test_plan_fetches_no_weights(clone):
    assert re.search(r"^Peak .* MiB", clone.run_only("build/apus plan"), re.M | re.I)
    assert clone.hub.downloads() == ["config.json"]


@pytest.mark.plain_only
def test_a_model_is_suggested_pulled_listed_and_deleted(clone):
    suggestions = clone.run_only("build/apus list")
    assert "No model is downloaded yet" in suggestions and FIRST_MODEL in suggestions
    folder = clone.run_only("build/apus pull").strip()
    assert os.path.exists(f"{folder}/model.safetensors")
    assert re.search(rf"^{FIRST_MODEL} ", clone.run_only("build/apus list"), re.M)
    clone.run_only("build/apus rm")
    assert not os.path.exists(folder)


@pytest.mark.plain_only
def test_the_table_of_what_fits_is_remade(clone):
    """In place of a download each row gets a config that fits nowhere, which takes no timing."""
    sizes = {"hidden_size": 65536, "intermediate_size": 262144, "head_dim": 64}
    vast = TINY_CONFIG | sizes
    row = re.compile(r"^\| (\S+) \| [\d.]+ GB \| (.*) \|$", re.M)
    names = [name for name, _ in row.findall(README)]
    assert names
    for name in names:
        folder = clone.folder / "configs" / (name.lower() + "-it" * name.startswith("Gemma"))
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(vast))
    (clone.folder / "tools").mkdir()
    for file in ("README.md", "tools/fits_table.py"):
        shutil.copy(ROOT / file, clone.folder / file)
    [command] = commands("python3 tools/fits_table.py")
    clone.run(f"{command} --configs configs")
    remade = row.findall((clone.folder / "README.md").read_text())
    assert remade == [(name, "no | no | no") for name in names]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link or picture."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r'(?:\]\(|<img src=")([^)"]+)', text):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(PAGES[0])} == set()


def test_the_page_of_commands_has_every_flag(clone):
    page = (ROOT / "docs/commands.md").read_text()
    manual = clone.run("build/apus manual").replace("\\-", "-")
    flags = set(re.findall(r"--[a-z][\w-]*", manual))
    assert "--mem-limit" in flags
    assert flags - set(re.findall(r"--[a-z][\w-]*", page)) == set()
