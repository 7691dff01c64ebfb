"""Several models: choosing from the cache, staying in the budget, and unloading."""

import json
import os
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from commands import succeed
from dialects import (
    MESSAGES,
    RESPONSES,
    check_message_stream,
    check_response_stream,
    named_events,
    read_keep_alives,
)
from faulty import send_stream
from mock_hub import MODEL, MockHub
from serving import PATIENCE, TINY_CONFIG, serve, start_server, wait_until
from wire import (
    HELLO,
    events,
    health,
    metrics,
    official_client,
    open_socket,
    post,
    read_response,
    refusal,
    request_bytes,
    send,
)

MIB = 1 << 20
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
BODY = {"prompt": "Once", "max_tokens": 4, "temperature": 0, "logprobs": 1, "ignore_eos": True}
COMMIT = "c" * 40
# Each in another of the layouts that a cache may have.
FOLDERS = {
    "org/a": f"models--org--a/snapshots/{COMMIT}",
    "org/b": "models/org/b",
    "org/c": "org/c",
    "org/d": "models--org--d",
}
A, B, C, D = FOLDERS
# 32 MiB of weights. The limits hold one such model, and two.
CONFIG = TINY_CONFIG | {"vocab_size": 65536, "max_position_embeddings": 512}
FLAGS = ["--threads", 1, "--prefill-size", 16]
FOR_ONE, FOR_TWO = ("--mem-limit", 120), ("--mem-limit", 210)


@pytest.fixture(scope="module")
def cache(apus, tmp_path_factory):
    root = tmp_path_factory.mktemp("cache")
    config = root / "config.json"
    config.write_text(json.dumps(CONFIG))
    for seed, folder in enumerate(FOLDERS.values()):
        (root / folder).parent.mkdir(parents=True, exist_ok=True)
        succeed(apus, "synth", config, "--bits", 16, "--seed", seed, "--out", root / folder)
    (root / "models--org--a/refs").mkdir()
    (root / "models--org--a/refs/main").write_text(COMMIT)
    (root / "models--org--partial/snapshots").mkdir(parents=True)
    for name, change in [("foreign", {"model_type": "bert"}), ("damaged", {"hidden_size": 256})]:
        shutil.copytree(root / FOLDERS[C], root / "org" / name, copy_function=os.symlink)
        (root / "org" / name / "config.json").unlink()
        (root / "org" / name / "config.json").write_text(json.dumps(CONFIG | change))
    return root


@pytest.fixture(scope="module")
def hub():
    mock = MockHub()
    mock.publish({"config.json": json.dumps(CONFIG).encode()})
    yield mock
    mock.close()


@pytest.fixture
def serving(apus, cache, hub):
    """Starts a server on the cache. It must never ask the hub for anything."""

    @contextmanager
    def start(*flags, model=None):
        environment = os.environ | {"HF_HUB_CACHE": str(cache), "HF_ENDPOINT": hub.main.url}
        with start_server(apus, model, *FLAGS, *flags, env=environment) as server:
            yield server
        assert not hub.requests

    return start


@pytest.fixture(scope="module")
def alone(apus, cache):
    """What each model answers when it is the only one."""
    answers = {}
    for name, folder in FOLDERS.items():
        with serve(apus, cache / folder, *FLAGS) as url:
            answers[name] = post(url, COMPLETE, BODY)["choices"]
    assert len({json.dumps(answer) for answer in answers.values()}) == len(FOLDERS)
    return answers


def ask(server, name):
    reply = post(server.url, COMPLETE, BODY | {"model": name})
    assert reply["model"] == name
    return reply["choices"]


def test_the_cache_is_listed_and_nothing_is_loaded_unasked(serving, alone):
    with serving() as server, official_client(server.url) as client:
        assert [model.id for model in client.models.list()] == [*FOLDERS, "org/damaged"]
        assert json.loads(server.wait_for_log(r'\{"event":"ready".*')[0])["model"] is None
        report = health(server.url)
        assert (report["model"], report["loaded"]) == (None, [])
        assert {name: ask(server, name) for name in FOLDERS} == alone
        assert health(server.url)["loaded"] == [D, C, B, A]
        assert client.models.retrieve(B).context_length == CONFIG["max_position_embeddings"]
        assert post(server.url, "/tokenize", {"model": A, "content": "a"}) == {"tokens": [97]}


def test_a_name_is_never_a_download_or_a_path(serving, cache, byte_model):
    paths = [str(byte_model), os.path.relpath(byte_model, cache), f"org/../{C}", "org", "."]
    with serving() as server:
        for name in [MODEL, "org/partial", f"{A}@main", "", "x" * 10_000, *paths]:
            error = refusal(server.url, COMPLETE, BODY | {"model": name}, 404)
            assert (error["code"], error["param"]) == ("model_not_found", "model")
        for fields in [{}, {"model": 1}, {"model": f"{A}\0"}]:
            assert refusal(server.url, COMPLETE, BODY | fields)["param"] == "model"
        assert send(server.url, "GET", f"/v1/models/{MODEL}")[0] == 404


def test_with_a_model_flag_every_name_gets_that_one(serving, alone):
    with serving(model=B) as server:
        for name in [A, "gpt-4o"]:
            reply = post(server.url, COMPLETE, BODY | {"model": name})
            assert (reply["model"], reply["choices"]) == (B, alone[B])


def test_a_model_that_cannot_load_costs_only_its_own_requests(serving, alone):
    with serving(*FOR_TWO) as server:
        ask(server, A)
        for name, cause in [("org/foreign", "bert"), ("org/damaged", "256")]:
            error = refusal(server.url, COMPLETE, BODY | {"model": name}, 500)
            assert error["code"] == "model_load_failed"
            assert name in error["message"] and cause in error["message"]
        assert ask(server, A) == alone[A]
    with serving("--mem-limit", 50) as server:
        assert "--mem-limit" in refusal(server.url, COMPLETE, BODY | {"model": A}, 500)["message"]


def test_the_least_recently_used_model_makes_room(serving, is_sanitized):
    with serving(*FOR_TWO) as server:
        for name in [A, B, A, C]:
            ask(server, name)
        assert health(server.url)["loaded"] == [C, A]
        assert metrics(server.url)["apus_model_loads_total"] == 3
        assert is_sanitized or server.memory("VmHWM") <= FOR_TWO[1] * MIB


def test_requests_for_more_models_than_fit_all_get_their_own(serving, alone, is_sanitized):
    names = random.Random(1).choices(list(FOLDERS), k=40)
    with serving(*FOR_ONE) as server, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: ask(server, name), names)) == [alone[n] for n in names]
        samples = metrics(server.url)
        assert (samples["apus_models_loaded"], samples["swiftlm_requests_total"]) == (1, len(names))
        assert samples["swiftlm_memory_peak_bytes"] <= FOR_ONE[1] * MIB
        assert is_sanitized or server.memory("VmHWM") <= FOR_ONE[1] * MIB


@contextmanager
def kept_busy(server, name):
    """Holds the model with a stream that is long and never read."""
    body = {"model": name, "prompt": ["a"] * 16, "n": 16, "ignore_eos": True, "stream": True}
    with open_socket(server.url) as sock:
        sock.sendall(request_bytes(COMPLETE, body))
        with read_response(sock) as response:
            assert response.status == 200
            yield


def test_a_busy_model_stays_and_a_stream_that_waits_is_kept_alive(serving):
    body = {"messages": HELLO, "max_tokens": 2, "ignore_eos": True, "stream": True}
    with (
        serving(*FOR_ONE, "--http-timeout", 2) as server,
        open_socket(server.url) as valid,
        open_socket(server.url) as invalid,
    ):
        with kept_busy(server, A):
            valid.sendall(request_bytes(CHAT, body | {"model": B}))
            invalid.sendall(request_bytes(CHAT, body | {"model": B, "top_p": 2}))
            waiting, doomed = events(read_response(valid)), events(read_response(invalid))
            early = [next(waiting), next(waiting)]
            assert [chunk["choices"][0]["delta"] for chunk in early] == [{"content": ""}] * 2
            assert health(server.url)["loaded"] == [A]
        *chunks, done = waiting
        assert (chunks[-1]["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        assert {(chunk["id"], chunk["model"]) for chunk in early + chunks} == {(early[0]["id"], B)}
        *_, failure, done = doomed
        assert (failure["error"]["param"], done) == ("top_p", "[DONE]")


def test_messages_and_responses_are_kept_alive_while_their_model_waits(serving):
    body = {"model": B, "messages": HELLO, "input": HELLO, "max_tokens": 2}
    with serving(*FOR_ONE, "--http-timeout", 2) as server, ExitStack() as held:
        with kept_busy(server, A):
            streams = [
                named_events(send_stream(held, server.url, body | fault, path=path))
                for fault in [{}, {"top_p": 2}]
                for path in [MESSAGES, RESPONSES]
            ]
            early = [read_keep_alives(stream, 1) for stream in streams]
        message, response, *doomed = ([*a, *b] for a, b in zip(early, streams, strict=True))
        assert len(check_message_stream(message)) == 1
        assert message[0]["message"]["model"] == check_response_stream(response).model == B
        assert doomed[0][-1]["error"]["type"] == "invalid_request_error"
        assert doomed[1][-1]["response"]["error"]["param"] == "top_p"
        status, answer = send(server.url, "POST", MESSAGES, body | {"model": "claude"})
        assert (status, answer["error"]["type"]) == (404, "not_found_error")


def test_a_request_that_gives_up_waiting_unloads_nothing(serving):
    with serving(*FOR_ONE) as server, kept_busy(server, A):
        with open_socket(server.url) as sock:
            sock.sendall(request_bytes(COMPLETE, BODY | {"model": B}))
        server.wait_for_log("499: the client left")
        post(server.url, "/tokenize", {"model": A, "content": "a"})
        assert metrics(server.url)["apus_model_loads_total"] == 1


@pytest.mark.parametrize("model", [None, B], ids=["several", "one"])
def test_an_idle_model_gives_its_memory_back(serving, alone, model, is_sanitized):
    with serving("--idle-unload", 0.2, model=model) as server:
        idle = []
        for _ in range(2):
            logged = len(server.log())
            assert ask(server, B) == alone[B]
            server.wait_for_log(f"slot done(?s:.*)unloaded {B} because it is idle", after=logged)
            report = health(server.url)
            assert (report["status"], report["model"], report["loaded"]) == ("ok", B, [])
            assert is_sanitized or server.memory("VmRSS") < server.memory("VmHWM") - 30 * MIB
            idle.append(metrics(server.url)["swiftlm_memory_active_bytes"])
        wait_until(lambda: metrics(server.url)["swiftlm_memory_active_bytes"] <= idle[0] < 32 * MIB)


def test_a_model_comes_back_with_the_context_that_it_had(apus, byte_model):
    flags = ("--mem-limit", 50, "--threads", 1, "--idle-unload", 0.05)
    with start_server(apus, byte_model, *flags) as server, open_socket(server.url):
        server.wait_for_log("because it is idle")
        post(server.url, COMPLETE, BODY)
        first, second = re.findall(r"plan: .* a context of (\d+) tokens", server.log())
        assert first == second and int(first) < 65536


def test_a_signal_during_a_load_ends_those_who_wait(serving, tmp_path):
    slow = tmp_path / "template.jinja"
    os.mkfifo(slow)
    with serving("--chat-template-file", slow) as server, open_socket(server.url) as sock:
        sock.sendall(request_bytes(COMPLETE, BODY | {"model": A}))
        with open(slow, "w"):
            assert health(server.url)["stats"]["requests_queued"] == 1
            server.process.terminate()
            assert read_response(sock).status == 503
            assert server.process.wait(PATIENCE) == 0
        assert server.log().endswith('{"event":"exiting","reason":"requested"}\n')
