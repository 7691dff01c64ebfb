"""Where the tests find the build, a GPU and the optional outside files."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from mock_openai import MockOpenAI

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = {
    "templates": "published chat templates (*.jinja)",
    "configs": "published checkpoints' config.json files, a folder each",
    "vocabs": "llama.cpp's ggml-vocab-*.gguf files",
}
# Only the tests that ask for the `gpu_apus` fixture see a card.
VISIBLE_CARDS = "CUDA_VISIBLE_DEVICES"


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.addoption("--schemas", type=int, default=0, help="how many to try on a real model")
    parser.addoption("--large", action="store_true", help="also try the limits that take long")
    for name, what in OUTSIDE.items():
        parser.addoption(f"--{name}", default="", help=f"a folder of {what}")


def has_sanitizer(program):
    return re.search(rb"__[at]san_init", program.read_bytes()) is not None


def pytest_collection_modifyitems(config, items):
    """Skipping in a fixture would first make the test's shared ones, which are the slow part."""
    reasons = {}
    if has_sanitizer(config.getoption("build") / "apus"):
        reasons["plain_only"] = "it runs in the plain build"
    if not config.getoption("large"):
        reasons["large"] = "it runs with --large"
    for item in items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason))


def outside_folder(config, name):
    folder = config.getoption(name)
    if not folder:
        pytest.skip(f"set {name.upper()}= to a folder of {OUTSIDE[name]}")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def build(pytestconfig):
    return pytestconfig.getoption("build").resolve()


@pytest.fixture(scope="session")
def apus(build):
    return build / "apus"


@pytest.fixture(scope="session")
def is_sanitized(apus):
    return has_sanitizer(apus)


@pytest.fixture(scope="session", autouse=True)
def visible_cards():
    """Hides the cards, so that `auto` means the CPU, and gives the setting that it replaced."""
    before = os.environ.get(VISIBLE_CARDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VISIBLE_CARDS, "")
        yield before


@pytest.fixture(params=["emulated", pytest.param("card", marks=pytest.mark.card)])
def gpu_apus(request, build, visible_cards, monkeypatch):
    """A program that has a GPU: first the emulated one, and then the machine's."""
    if request.param == "emulated":
        return build / "apus_emulated"
    if visible_cards is None:
        monkeypatch.delenv(VISIBLE_CARDS)
    else:
        monkeypatch.setenv(VISIBLE_CARDS, visible_cards)
    search = subprocess.run([build / "tests/gpu/find_card"], capture_output=True, text=True)
    if search.returncode != 0:
        pytest.skip(f"it needs a GPU, but {search.stdout.strip()}")
    return build / "apus"


@pytest.fixture(scope="session")
def templates(pytestconfig):
    return outside_folder(pytestconfig, "templates")


@pytest.fixture(scope="session")
def configs(pytestconfig):
    return outside_folder(pytestconfig, "configs")


@pytest.fixture(scope="session")
def vocabs(pytestconfig):
    return outside_folder(pytestconfig, "vocabs")


@pytest.fixture(scope="session")
def smollm2():
    """The folder of the one real model that the tests use, fetched by the Python tools."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


@pytest.fixture(scope="session")
def byte_model(apus, tmp_path_factory):
    """The folder of a tiny random checkpoint with a byte tokenizer and a chat template."""
    from serving import write_tiny_model

    return write_tiny_model(apus, tmp_path_factory.mktemp("byte_model"))


@pytest.fixture
def mock():
    server = MockOpenAI()
    yield server
    server.close()
