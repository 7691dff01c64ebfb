"""A server under strain: a crowd, a full queue, a step that stalls and a device that fails."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import openai
import pytest
from faulty import FAIL, STALL, faulty_server, send_stream, stall
from serving import PATIENCE, start_server, wait_until
from wire import (
    HELLO,
    events,
    fetch,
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
QUICK = {"prompt": "a", "max_tokens": 1}
MAX_REQUESTS = 512
CLIENTS = 200


def entries(server, folder):
    return len(list(Path(f"/proc/{server.process.pid}/{folder}").iterdir()))


def crowd_body(seed):
    prompt = f"Client {seed % 8} says: " + "abc" * 40
    return {"prompt": prompt, "max_tokens": 16, "ignore_eos": True, "seed": seed % 4}


def leave(sock, draw):
    """Hangs up at one of the stages of a request."""
    stream = draw.random() < 0.5
    data = request_bytes(CHAT, {"messages": HELLO, "ignore_eos": True, "n": 2, "stream": stream})
    stage = draw.randrange(3)
    sock.sendall(data[: draw.randrange(len(data))] if stage == 0 else data)
    if stage == 1 and stream:
        with read_response(sock) as response:
            list(itertools.islice(events(response), draw.randrange(8)))
    else:
        time.sleep(draw.random() / 20)


def send_crowd(server, expected):
    def await_threads():
        wait_until(lambda: entries(server, "task") > CLIENTS)

    everyone = Barrier(CLIENTS, await_threads, PATIENCE)

    def visit(seed):
        with open_socket(server.url) as sock:
            everyone.wait()
            if seed % 3 == 0:
                leave(sock, random.Random(seed))
                return
            sock.sendall(request_bytes(COMPLETE, crowd_body(seed) | {"stream": True}))
            *chunks, done = events(read_response(sock))
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == expected[seed % 8]
        assert done == "[DONE]"

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(visit, range(CLIENTS)))


def test_a_crowd_of_which_a_third_leaves(apus, byte_model, is_sanitized):
    # The connections take 113 MiB of it, so the sequences must share what is left.
    limit = 144
    flags = ("--mem-limit", limit, "--ctx-size", 2048, "--threads", 1, "--prefill-size", 64)
    with start_server(apus, byte_model, *flags, "--idle-unload", 0.5) as server:
        url = server.url

        def holdings():
            time.sleep(0.05)  # For the last connection to close.
            counts = entries(server, "task"), entries(server, "fd")
            return metrics(url)["swiftlm_memory_active_bytes"], *counts

        expected = [
            post(url, COMPLETE, crowd_body(seed))["choices"][0]["text"] for seed in range(8)
        ]
        # Unloading empties the prompt cache, so what is left then can be compared to the byte.
        server.wait_for_log(r"because it is idle\n\Z")
        before = tuple(map(min, holdings(), holdings(), holdings()))
        post(url, COMPLETE, QUICK)
        send_crowd(server, expected)
        wait_until(lambda: holdings() == before)
        assert 100 * MIB < metrics(url)["swiftlm_memory_peak_bytes"] <= limit * MIB
        assert is_sanitized or server.memory("VmHWM") <= limit * MIB


@pytest.mark.plain_only
def test_memory_that_the_cache_gave_up_does_not_stay_resident(apus, byte_model):
    """This model's pages are small, so they come from the heap, and a body does not."""
    limit = 48
    flags = ("--mem-limit", limit, "--ctx-size", 2048, "--threads", 1)
    with start_server(apus, byte_model, *flags) as server:
        for seed in itertools.count():
            post(server.url, COMPLETE, {"prompt": f"{seed}." * 300, "max_tokens": 1})
            if metrics(server.url)["apus_cache_evictions_total"] > 50:
                break
        post(server.url, "/tokenize", {"content": "a", "padding": "x" * 6 * MIB})
        assert server.memory("VmHWM") <= limit * MIB


def test_a_full_queue_gives_429_and_a_place_comes_free(build, byte_model):
    flags = ("--parallel", 1, "--queue-size", 2)
    with faulty_server(build, byte_model, *flags) as server, ExitStack() as held:
        streams = [stall(held, server), *(send_stream(held, server.url, QUICK) for _ in range(2))]
        for stream in [False, True]:
            response, body = fetch(server.url, "POST", COMPLETE, QUICK | {"stream": stream})
            assert (response.status, response.headers["Retry-After"]) == (429, "1")
            assert json.loads(body)["error"]["code"] == "queue_full"
        with official_client(server.url) as client, pytest.raises(openai.RateLimitError):
            client.chat.completions.create(model="any", messages=HELLO)
        stats = health(server.url)["stats"]
        assert (stats["requests_active"], stats["requests_queued"]) == (1, 2)
        server.process.stdin.close()
        for stream in streams:
            *_, last, _ = events(stream)
            assert last["choices"][0]["finish_reason"]
        post(server.url, COMPLETE, QUICK)


def test_the_queue_fills_before_the_connections_do(build, byte_model):
    with faulty_server(build, byte_model, "--mem-limit", 1000) as server, ExitStack() as held:
        stall(held, server)
        for _ in range(MAX_REQUESTS - 1):
            assert send_stream(held, server.url, QUICK).status == 200
        assert refusal(server.url, COMPLETE, QUICK, 429)["code"] == "queue_full"
        assert health(server.url)["stats"]["requests_queued"] == MAX_REQUESTS - 1


def fill_memory(held, server, data=b""):
    """Opens connections that send `data` and then nothing, until no other fits."""
    while send(server.url, "POST", "/tokenize", {"content": "a"})[0] == 200:
        held.enter_context(open_socket(server.url)).sendall(data)


@pytest.mark.parametrize("sent", [0, -1], ids=["idle", "uploading"])
def test_clients_that_were_not_admitted_give_way(build, byte_model, sent):
    flags = ("--mem-limit", 40, "--ctx-size", 8192)
    body = {"prompt": "a" * 4000, "max_tokens": 1}
    with faulty_server(build, byte_model, *flags) as server, ExitStack() as held:
        streams = [stall(held, server), send_stream(held, server.url, body)]
        fill_memory(held, server, request_bytes(COMPLETE, QUICK)[:sent])
        server.process.stdin.close()
        for stream in streams:
            *_, last, _ = events(stream)
            assert last["choices"][0]["finish_reason"]


def test_a_reply_waits_for_the_memory_to_be_written_in(build, byte_model):
    body = {"prompt": "a" * 4000 + STALL + "a", "max_tokens": 0, "echo": True, "logprobs": 20}
    flags = ("--mem-limit", 40, "--ctx-size", 8192, "--cache-ram", 0)
    with faulty_server(build, byte_model, *flags) as server, ExitStack() as held:
        sock = held.enter_context(open_socket(server.url))
        sock.sendall(request_bytes(COMPLETE, body))
        server.wait_for_log("stalling")
        fill_memory(held, server)
        server.process.stdin.close()
        answer = json.load(held.enter_context(read_response(sock)))
        assert len(answer["choices"][0]["logprobs"]["tokens"]) == 4003


@pytest.mark.plain_only
def test_health_does_not_wait_for_a_full_cache(build, byte_model):
    with faulty_server(build, byte_model, "--mem-limit", 32) as server, ExitStack() as held:
        for first in itertools.count():
            post(server.url, COMPLETE, QUICK | {"prompt": f"{first}" + "a" * 1000})
            if metrics(server.url)["apus_cache_evictions_total"] > 0:
                break
        stall(held, server)
        assert health(server.url)["stats"]["requests_active"] == 1


def test_fast_tokens_each_have_their_own_chunk(apus, byte_model):
    body = {"prompt": "a", "max_tokens": 300, "logit_bias": {str(ord("b")): 100}}
    with start_server(apus, byte_model, "--threads", 1) as server, ExitStack() as held:
        *chunks, _ = events(send_stream(held, server.url, body))
    assert [text for chunk in chunks if (text := chunk["choices"][0]["text"])] == ["b"] * 300


def test_progress_is_true_and_comes_while_one_step_lasts(build, byte_model):
    prompt = "a" * 70 + STALL + "a" * 28
    body = QUICK | {"prompt": prompt, "messages": HELLO}
    flags = ("--prefill-size", 32)
    with faulty_server(build, byte_model, *flags) as server, ExitStack() as held:

        def start(*headers, **options):
            return events(send_stream(held, server.url, body, *headers, **options))

        def first_named(stream):
            return next(event for event in stream if isinstance(event, tuple))

        asking = start("X-SwiftLM-Prefill-Progress: YES")
        server.wait_for_log("stalling")
        silent = [start(), start("X-SwiftLM-Prefill-Progress: 0")]
        queued = start("x-swiftlm-prefill-progress: 1", path=CHAT)
        name, progress = first_named(asking)
        assert name == "prefill_progress" and progress.pop("elapsed_seconds") >= 2
        assert progress == {
            "status": "processing",
            "n_past": 64,
            "n_prompt_tokens": 100,
            "fraction": 0.64,
            "choices": [],
        }
        assert first_named(queued)[1]["n_past"] == 0
        server.process.stdin.close()
        for stream in silent:
            assert not any(isinstance(event, tuple) for event in stream)
        assert list(asking)[-1] == list(queued)[-1] == "[DONE]"


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_client_that_gives_up_costs_one_step_and_its_retry_resumes(build, byte_model, stream):
    body = QUICK | {"prompt": "a" * 200 + STALL + "a" * 800}
    with faulty_server(build, byte_model, "--prefill-size", 64) as server:
        with open_socket(server.url) as sock:
            sock.sendall(request_bytes(COMPLETE, body | {"stream": stream}))
            server.wait_for_log("stalling")
        server.wait_for_log("the client left")
        server.process.stdin.close()
        usage = post(server.url, COMPLETE, body)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 256


def test_after_the_device_fails_everyone_is_told(build, byte_model):
    with faulty_server(build, byte_model) as server, ExitStack() as held:
        running = events(send_stream(held, server.url, {"prompt": "a", "ignore_eos": True}))
        next(running)
        errors = [refusal(server.url, COMPLETE, {"prompt": FAIL}, 503)]
        *_, failure, done = running
        assert done == "[DONE]"
        status, report = send(server.url, "GET", "/health")
        assert (status, report["status"]) == (503, "error")
        errors += [failure["error"], report["error"], refusal(server.url, COMPLETE, QUICK, 503)]
        for error in errors:
            assert (error["type"], error["code"]) == ("server_error", "device_failed")
            assert "the GPU fell off the bus" in error["message"]
        assert metrics(server.url)["apus_device_failed"] == 1


def test_unloading_does_not_hide_a_failure_until_a_load_works(build, byte_model):
    with faulty_server(build, byte_model, "--idle-unload", 0.05) as server:
        refusal(server.url, COMPLETE, {"prompt": FAIL}, 503)
        wait_until(lambda: not send(server.url, "GET", "/health")[1]["loaded"])
        assert send(server.url, "GET", "/health")[0] == 503
        post(server.url, COMPLETE, QUICK)
        assert health(server.url)["status"] == "ok"
