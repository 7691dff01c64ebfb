"""Downloads, against a loopback hub and beside huggingface_hub."""

import json
import os
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import huggingface_hub
import mock_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.utils import WeakFileLock
from mock_hub import MODEL, MockHub, corrupt, cut_after, pause_after, refuse

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
TEXT_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "generation_config.json": b"{}",  # The same blob as the last.
    "chat_template.jinja": b"",
}
CLUTTER = {"README.md": b"#", "pytorch_model.bin": b"p", "original/model.safetensors": b"o"}


def weights(seed):
    values = np.random.default_rng(seed).random(100_000, dtype=np.float32)
    return safetensors.numpy.save({f"tensor{seed}": values})


def index(*shards):
    names = {f"tensor{number}": shard for number, shard in enumerate(shards)}
    return {INDEX: json.dumps({"weight_map": names}).encode()}


def sharded(*names):
    return {name: weights(number) for number, name in enumerate(names)}


SINGLE = TEXT_FILES | {WEIGHTS: weights(0)}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class User:
    """Runs the driver with a home of its own, and no settings but those given."""

    def __init__(self, build, home, hub):
        self.driver = build / "tests/hub_driver"
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.store = self.cache / "models--owner--model"
        self.draft = self.store / f"blobs/{mock_hub.digest(WEIGHTS, SINGLE[WEIGHTS])}.incomplete"
        self.python_options = {"cache_dir": self.cache, "endpoint": hub.main.url, "token": False}
        self.environment = {
            "HOME": str(home),
            "HF_ENDPOINT": hub.main.url,
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.log = ""

    def start(self, name=MODEL, *flags, **variables):
        return subprocess.Popen(
            [self.driver, name, *flags],
            env=self.environment | {key: str(value) for key, value in variables.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        output, self.log = process.communicate(timeout=120)
        assert process.returncode == status, self.log
        return Path(output.strip())

    def get(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def error(self, *arguments, **variables):
        self.finish(self.start(*arguments, **variables), status=2)
        message = self.log.splitlines()[-1]
        assert message.startswith("error: ")
        return message

    def start_and_hold(self, hub):
        """Starts a download that stands still, partly written, until the event is set."""
        reached, proceed = threading.Event(), threading.Event()
        hub.faults[WEIGHTS] = [pause_after(100_000, reached, proceed)]
        process = self.start()
        assert reached.wait(60)
        while self.draft.stat().st_size < 100_000 and process.poll() is None:
            time.sleep(0.01)
        return process, proceed


@pytest.fixture
def hub(monkeypatch):
    # Keep huggingface_hub on the mock, whatever this user's settings are.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hub = MockHub()
    hub.publish(SINGLE | CLUTTER)
    yield hub
    hub.close()


@pytest.fixture
def user(build, tmp_path, hub):
    (tmp_path / "home").mkdir()
    return User(build, tmp_path / "home", hub)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def ranges(hub):
    return [request.headers.get("Range") for request in hub.requests if request.on_file_host]


def tokens(hub, on_file_host=False):
    sent = (request for request in hub.requests if request.on_file_host == on_file_host)
    return {request.headers.get("Authorization") for request in sent}


# What is fetched, and where it goes.


@pytest.mark.parametrize(
    "needed, spare",
    [
        ({WEIGHTS: weights(0)}, index(*SHARDS) | sharded(*SHARDS)),
        (index(*SHARDS) | sharded(*SHARDS), {"consolidated.safetensors": b"c"}),
        (
            index("a b#é.safetensors", "x/y.safetensors")
            | sharded("a b#é.safetensors", "x/y.safetensors"),
            {},
        ),
        (index("model-00001-of-00001.safetensors") | sharded(*SHARDS), {}),
        (sharded(*SHARDS), {}),
        (
            {WEIGHTS: weights(0), "additional_chat_templates/tool_use.jinja": b"t"},
            {"additional_chat_templates/rag.jinja": b"r"},
        ),
    ],
    ids=["single", "sharded", "odd names", "stale index", "no index", "tool template"],
)
def test_fetches_only_what_is_needed_and_only_once(hub, user, needed, spare):
    commit = hub.publish(CLUTTER | spare | needed | TEXT_FILES)
    hub.page_size = 3
    folder = user.get()
    assert folder == user.store / "snapshots" / commit
    assert contents(folder) == TEXT_FILES | needed
    assert set(hub.downloads()) <= set(TEXT_FILES | needed)
    hub.requests.clear()
    assert user.get() == folder
    assert hub.requests == []
    assert user.log == ""


@pytest.mark.parametrize("names", [[], ["processor_config.json"], ["preprocessor_config.json"]])
def test_a_model_with_towers_gets_its_processor(hub, user, names):
    config = b'{"model_type": "llama", "vision_config": {}}'
    files = SINGLE | {"config.json": config} | dict.fromkeys(names, b"{ }")
    hub.publish(files)
    folder = user.get()
    assert contents(folder) == files
    for name in names:  # As in a copy that was fetched for its text.
        (folder / name).unlink()
    assert contents(user.get()) == files
    hub.requests.clear()
    assert user.get() == folder
    assert hub.requests == []


@pytest.mark.parametrize(
    "variables, place",
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "relative/"}, "relative"),
    ],
)
def test_cache_variables(user, variables, place):
    assert (user.home / user.get(**variables)).parents[2] == user.home / place


def test_revisions(hub, user):
    first = hub.refs["main"]
    second = hub.publish(SINGLE | {"chat_template.jinja": b"new"}, "refs/pr/1")
    assert user.get(f"{MODEL}@refs/pr/1").name == second
    assert user.get(f"{MODEL}@{first}").name == first
    assert contents(user.store / "refs") == {"refs/pr/1": second.encode()}
    assert hub.downloads().count(WEIGHTS) == 1
    assert "no such revision" in user.error(f"{MODEL}@v9")


def test_renamed_model(hub, user):
    hub.gate = "secret"
    assert contents(user.get("owner/renamed", HF_TOKEN="secret")) == SINGLE


# Sharing with the Python tools.


def test_python_uses_our_cache(hub, user):
    folder = user.get()
    options = user.python_options
    assert huggingface_hub.snapshot_download(MODEL, local_files_only=True, **options) == str(folder)
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert scan.warnings == []
    ((revision,),) = (repo.revisions for repo in scan.repos)
    assert revision.refs == {"main"}
    assert {file.file_name for file in revision.files} == set(SINGLE)
    hub.requests.clear()
    assert huggingface_hub.snapshot_download(MODEL, **options) == str(folder)
    assert set(hub.downloads()) == set(CLUTTER)


def test_we_use_pythons_cache(hub, user):
    folder = huggingface_hub.snapshot_download(MODEL, **user.python_options)
    hub.requests.clear()
    assert user.get() == Path(folder)
    assert hub.requests == []


def test_links_are_the_same_as_pythons(hub, user, tmp_path):
    files = TEXT_FILES | index("x/y.safetensors") | sharded("x/y.safetensors")
    hub.publish(files)
    options = user.python_options | {"cache_dir": tmp_path / "python"}
    theirs = Path(huggingface_hub.snapshot_download(MODEL, **options))
    ours = user.get()
    for name in files:
        assert os.readlink(ours / name) == os.readlink(theirs / name)


@pytest.mark.parametrize("missing", [WEIGHTS, "tokenizer.json", "chat_template.jinja"])
def test_partly_cached_revision_is_completed(hub, user, missing):
    files = SINGLE | {"chat_template.jinja": b"text"}
    commit = hub.publish(files)
    for name in files.keys() - {missing}:
        huggingface_hub.hf_hub_download(MODEL, name, **user.python_options)
    hub.publish(TEXT_FILES | {WEIGHTS: weights(1)})
    hub.requests.clear()
    folder = user.get()
    assert (folder.name, contents(folder)) == (commit, files)
    assert hub.downloads() == [missing]


def test_waits_for_pythons_lock(hub, user):
    lock = user.cache / ".locks" / user.store.name / user.draft.with_suffix(".lock").name
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = user.start()
        assert any("waiting" in line for line in process.stderr)
        assert WEIGHTS not in hub.downloads()
    assert contents(user.finish(process)) == SINGLE


def test_two_downloads_at_once(hub, user):
    first, proceed = user.start_and_hold(hub)
    second = user.start()
    assert any("waiting" in line for line in second.stderr)
    proceed.set()
    assert contents(user.finish(first)) == contents(user.finish(second)) == SINGLE
    assert hub.downloads().count(WEIGHTS) == 1


# Without the network.


def test_offline(hub, user, closed_port):
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert hub.requests == []
    assert "cannot reach the hub" in user.error(HF_ENDPOINT=closed_port)
    folder = user.get(HF_HUB_OFFLINE="0")
    hub.requests.clear()
    assert user.get(HF_HUB_OFFLINE="true") == user.get(HF_ENDPOINT=closed_port) == folder
    assert "cannot update" in user.error(MODEL, "--update", HF_HUB_OFFLINE="1")

    (folder / "chat_template.jinja").unlink()
    for variables in ({"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": closed_port}):
        assert user.get(**variables) == folder
        assert "warning" in user.log and "chat_template.jinja" in user.log
    (folder / WEIGHTS).unlink()
    message = user.error(HF_HUB_OFFLINE="1")
    assert "partly cached" in message and WEIGHTS in message
    assert hub.requests == []


def test_updates_only_on_request_and_only_when_whole(hub, user):
    old = user.get()
    files = TEXT_FILES | {WEIGHTS: weights(1)}
    commit = hub.publish(files)
    assert user.get() == old
    hub.faults[WEIGHTS] = [corrupt, corrupt]
    assert "checksum" in user.error(MODEL, "--update")
    assert user.get() == old
    new = user.get(MODEL, "--update")
    assert (new.name, contents(new), contents(old)) == (commit, files, SINGLE)
    assert user.get() == new


# A bad line.


def test_resumes_after_any_number_of_cuts(hub, user):
    hub.faults[WEIGHTS] = [cut_after(30_000)] * 10
    assert contents(user.get()) == SINGLE
    assert ranges(hub) == [None] + [f"bytes={30_000 * cuts}-" for cuts in range(1, 11)]


def test_resumes_after_being_killed(hub, user):
    process, proceed = user.start_and_hold(hub)
    process.kill()
    process.communicate()
    proceed.set()
    assert not (user.store / "refs/main").exists()
    assert not user.draft.with_suffix("").exists()
    assert contents(user.get()) == SINGLE
    assert ranges(hub) == [None, "bytes=100000-"]


def test_server_that_ignores_range(hub, user):
    hub.faults[WEIGHTS] = [cut_after(300_001), mock_hub.ignore_range]
    assert contents(user.get()) == SINGLE
    assert len(ranges(hub)) == 2


def test_silent_transfer_is_tried_again(hub, user):
    proceed = threading.Event()
    hub.faults[WEIGHTS] = [pause_after(0, threading.Event(), proceed)]
    assert contents(user.get(HF_HUB_DOWNLOAD_TIMEOUT=1)) == SINGLE
    proceed.set()
    assert len(ranges(hub)) > 1


def test_shows_progress(hub, user):
    process, proceed = user.start_and_hold(hub)
    time.sleep(0.3)  # Longer than the pause between lines.
    proceed.set()
    user.finish(process)
    assert f"info: downloading {MODEL} (400.1 kB)" in user.log
    assert any("% of 400.1 kB" in line and WEIGHTS in line for line in user.log.splitlines())


@pytest.mark.parametrize(
    "left, expected",
    [
        (SINGLE[WEIGHTS], []),
        (b"wrong", ["bytes=5-", None]),
        (SINGLE[WEIGHTS] + b"long", [None]),
    ],
    ids=["whole", "wrong", "too long"],
)
def test_leftovers_are_verified(hub, user, left, expected):
    user.draft.parent.mkdir(parents=True)
    user.draft.write_bytes(left)
    assert contents(user.get()) == SINGLE
    assert ranges(hub) == expected


def test_cut_blob_is_fetched_again(user):
    os.truncate(user.get() / WEIGHTS, 1000)
    assert contents(user.get()) == SINGLE


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_bad_checksum(hub, user, name):
    hub.faults[name] = [corrupt] * 3
    message = user.error()
    assert name in message and "checksum" in message
    assert not list(user.store.glob(f"blobs/{mock_hub.digest(name, SINGLE[name])}*"))
    assert not (user.store / "refs/main").exists()
    assert contents(user.get()) == SINGLE


def test_file_longer_than_listed(hub, user):
    hub.faults[WEIGHTS] = [mock_hub.send(SINGLE[WEIGHTS] * 3)]
    assert "more than" in user.error()


def test_busy_hub(hub, user):
    for name in ("revision", "tree", WEIGHTS):
        hub.faults[name] = [refuse(429), refuse(503)]
    assert contents(user.get()) == SINGLE
    hub.faults["revision"] = [refuse(429)] * 100
    assert "429" in user.error(MODEL, "--update")


@pytest.mark.parametrize(
    "kind, body, expected",
    [
        ("revision", b"<html>Sign in to this network</html>", "invalid JSON"),
        ("revision", b'{"sha": "../../../../outside"}', "no valid commit"),
        ("tree", b"{}", "not an array"),
        ("tree", b'[1, {"type": "file"}, {"type": "file", "path": 3}]', "has neither"),
    ],
)
def test_senseless_answers(hub, user, kind, body, expected):
    hub.faults[kind] = [mock_hub.send(body)]
    assert expected in user.error()
    assert contents(user.home) == {}


def test_redirect_to_a_local_file_is_refused(hub, user, tmp_path):
    (tmp_path / "local").write_bytes(SINGLE[WEIGHTS])
    location = {"Location": (tmp_path / "local").as_uri()}
    hub.faults[WEIGHTS] = [lambda handler, _: handler.reply(302, headers=location)]
    assert WEIGHTS in user.error()


# Tokens, proxies and certificates.


def test_token_stays_with_the_endpoint(hub, user):
    hub.page_size, hub.page_host = 2, hub.file_host
    assert contents(user.get(HF_TOKEN="secret")) == SINGLE
    assert tokens(hub) == {"Bearer secret"}
    assert tokens(hub, on_file_host=True) == {None}


def test_gated_model(hub, user):
    hub.gate = "secret"
    message = user.error()
    assert "gated" in message and "HF_TOKEN" in message
    user.cache.with_name("token").write_text("secret\r\n")
    assert "gated" in user.error(HF_TOKEN="hf_wrong")
    assert "hf_wrong" not in user.log
    assert "HF_TOKEN holds more" in user.error(HF_TOKEN="secret\r\nX-Other: 1")
    assert contents(user.get()) == SINGLE


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy(hub, user, closed_port, variable):
    hub.redirects_files = False
    assert "cannot reach" in user.error(**{variable: closed_port})
    assert contents(user.get(HF_ENDPOINT=closed_port, **{variable: hub.main.url})) == SINGLE
    user.get(MODEL, "--update", NO_PROXY="127.0.0.1", **{variable: closed_port})


def test_certificates(user, tmp_path):
    folder, key = tmp_path / "certificates", tmp_path / "key"
    bundle = folder / "hub.pem"
    folder.mkdir()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", bundle]
    subprocess.run(request.split() + options, check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", folder], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bundle, key)
    hub = MockHub(tls)
    hub.publish(SINGLE)
    user.environment["HF_ENDPOINT"] = hub.main.url
    try:
        assert "certificate" in user.error()
        assert "SSL_CERT_FILE" in user.error(SSL_CERT_FILE=tmp_path / "absent")
        hub.redirects_files = True  # To plain HTTP.
        assert WEIGHTS in user.error(SSL_CERT_DIR=folder)
        assert ranges(hub) == []
        hub.redirects_files = False
        for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            assert contents(user.get(MODEL, "--update", **{variable: bundle})) == SINGLE
    finally:
        hub.close()


# Refusals come before any weights.


def without(name):
    return {key: value for key, value in SINGLE.items() if key != name}


@pytest.mark.parametrize(
    "files, expected",
    [
        ({"README.md": b"", "model-Q4_K_M.gguf": b"g"}, "GGUF"),
        (TEXT_FILES | {"pytorch_model.bin": b"p"}, "PyTorch"),
        (TEXT_FILES | {"adapter_model.safetensors": b"a"}, "neither model.safetensors"),
        (without("tokenizer.json") | {"tokenizer.model": b"t"}, "no tokenizer.json"),
        (without("config.json"), "no config.json"),
        (SINGLE | {"config.json": b'{"model_type": "bert"}'}, "model_type is not llama"),
        (SINGLE | {"config.json": b"{"}, "config.json: invalid JSON"),
        (TEXT_FILES | index(*SHARDS) | sharded(SHARDS[0]), f"{SHARDS[1]}, which the model lacks"),
        (TEXT_FILES | index(), "lists no tensors"),
    ],
)
def test_unusable_model(hub, user, files, expected):
    hub.publish(files)
    assert expected in user.error()
    assert set(hub.downloads()) <= {"config.json", INDEX}


def test_full_disk(hub, user):
    hub.edits[WEIGHTS] = {"lfs": {"oid": "0" * 64, "size": 9 * 10**18}}
    assert "needs 9000000.0 TB of disk space" in user.error()
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize(
    "name", ["../../../../../../x", "{outside}/x", "a\\..\\x", "././x", "a///x", "x\0y", ""]
)
def test_hostile_shard_name(hub, user, tmp_path, name):
    name = name.format(outside=tmp_path)
    hub.publish(TEXT_FILES | index(name) | sharded(name))
    assert INDEX in user.error()
    assert hub.downloads() == ["config.json", INDEX]
    assert all((tmp_path / path).is_relative_to(user.cache) for path in contents(tmp_path))


@pytest.mark.parametrize("digest", ["../" * 6 + "x" * 46, "0" * 40, 7])
def test_hostile_digest(hub, user, digest):
    hub.edits[WEIGHTS] = {"lfs": {"oid": digest, "size": 1}}
    assert f"no valid checksum for {WEIGHTS}" in user.error()
    assert hub.downloads() == ["config.json"]


def test_damaged_ref_is_replaced(user):
    folder = user.get()
    (user.store / "refs/main").write_text("../../../..")
    assert user.get() == folder
    assert (user.store / "refs/main").read_text() == folder.name


# Names.


def test_folder_wins_over_the_hub(hub, user):
    (user.home / MODEL).mkdir(parents=True)
    assert user.get() == Path(MODEL)
    assert hub.requests == []


@pytest.mark.parametrize(
    "name", ["", "./absent", "/absent", "~/absent", "a/b/c", "a/", "../a", "a/..", "a--b", "a/b?c"]
)
def test_name_that_cannot_be_a_hub_id(hub, user, name):
    assert f'"{name}" is not a folder' in user.error(name)
    assert hub.requests == []


@pytest.mark.parametrize("revision", ["", "../../x", "/x", ".", "a/", "a\nb"])
def test_hostile_revision(hub, user, revision):
    assert "not a branch, tag or commit" in user.error(f"{MODEL}@{revision}")
    assert hub.requests == []


def test_mistyped_folder(user):
    message = user.error("models/qwen")
    assert "models/qwen is not a folder" in message and "not found on the hub" in message
    assert contents(user.home) == {}


def test_file_in_place_of_a_folder(user):
    (user.home / "model.gguf").touch()
    assert "not GGUF" in user.error("model.gguf")
