"""The transport: framing, limits, clients that leave or stall, and shutdown."""

import itertools
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import openai
import pytest
from serving import PATIENCE, start_server, wait_until
from wire import (
    HELLO,
    events,
    official_client,
    open_connection,
    open_socket,
    post,
    read_response,
    refusal,
    request_bytes,
    send,
)

# The SDK warns about /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

MIB = 1 << 20
MAX_BODY = 100 * MIB
MAX_CONNECTIONS = 576
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
QUICK = {"prompt": "a", "max_tokens": 1}
# Neither would end for minutes.
LONG_DECODE = {"prompt": "a", "messages": HELLO, "ignore_eos": True, "n": 8}
LONG_TEXT = "a" * 130_000
LONG_PREFILL = {"prompt": LONG_TEXT, "messages": [{"role": "user", "content": LONG_TEXT}]}
FLAGS = ["--threads", 1, "--prefill-size", 32]


@pytest.fixture(scope="module")
def server(apus, byte_model):
    with start_server(apus, byte_model, *FLAGS) as started:
        yield started


@pytest.fixture(scope="module")
def impatient(apus, byte_model):
    with start_server(apus, byte_model, *FLAGS, "--http-timeout", 1) as started:
        yield started


def exchange(url, data):
    with open_socket(url) as sock:
        sock.sendall(data)
        response = read_response(sock)
        return response.status, response.read()


def is_computing(server):
    before = server.processor_seconds()
    time.sleep(0.2)
    return server.processor_seconds() > before + 0.015


def test_unknown_routes_and_methods(server):
    assert refusal(server.url, "/v1/embeddings", QUICK, 404)["code"] == "not_found"
    with open_connection(server.url) as connection:
        for method, path, status, allow in [
            ("GET", CHAT, 405, "POST"),
            ("POST", "/health", 405, "GET, HEAD"),
            ("HEAD", "/health", 200, None),
            ("GET", "/health/more", 404, None),
            ("GET", "/%ff", 404, None),
        ]:
            connection.request(method, path)
            response = connection.getresponse()
            assert (response.status, response.headers["Allow"]) == (status, allow)
            assert response.headers["Content-Type"] == "application/json"
            body = response.read()
            assert body == b"" if method == "HEAD" else "error" in json.loads(body)


@pytest.mark.parametrize(
    "head",
    [
        "POST /tokenize HTTP/1.1\r\nContent-Length: 15\r\nContent-Length: 16",
        "POST /tokenize HTTP/1.1\r\nContent-Length: 15\r\nTransfer-Encoding: chunked",
        "POST /tokenize HTTP/1.1\r\nTransfer-Encoding: gzip, chunked",
        "GET /health HTTP/1.1\r\nContent-Length : 15",
        "GET /health%00more HTTP/1.1\r\nContent-Length: 15",
        "POST /tokenize HTTP/1.1\r\nContent-Length: -15",
    ],
)
def test_ambiguous_framing_is_refused_and_ends_the_connection(server, head):
    with open_socket(server.url) as sock:
        sock.sendall(f'{head}\r\nHost: localhost\r\n\r\n{{"content":"a"}}'.encode())
        response = read_response(sock)
        assert (response.status, response.will_close) == (400, True)
    post(server.url, COMPLETE, QUICK)


def padded(size):
    """Yields a good request of `size` bytes, in pieces."""
    start = json.dumps(QUICK).encode()
    yield start + b" " * ((size - len(start)) % MIB)
    yield from itertools.repeat(b" " * MIB, (size - len(start)) // MIB)


def test_the_limit_on_a_body(server):
    post(server.url, COMPLETE, padded(MAX_BODY))
    for body in [padded(MAX_BODY + 1), b" " * (MAX_BODY + 1)]:
        assert "100 MiB" in refusal(server.url, COMPLETE, body, 413)["message"]
    post(server.url, COMPLETE, QUICK)


@pytest.mark.parametrize("rest", [f"{MAX_BODY + 1}\r\nExpect: 100-continue", f"{1 << 50}"])
def test_a_large_body_is_refused_unsent_where_that_is_safe(server, rest):
    head = f"POST {COMPLETE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {rest}\r\n\r\n"
    assert exchange(server.url, head.encode())[0] == 413


def test_a_client_that_leaves_mid_upload_costs_nothing(server):
    with open_socket(server.url) as sock:
        sock.sendall(request_bytes(COMPLETE, QUICK)[:-5])
    post(server.url, COMPLETE, QUICK)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("work", [LONG_DECODE, LONG_PREFILL], ids=["decode", "prefill"])
def test_a_client_that_leaves_cancels_its_job(server, work, stream):
    logged = len(server.log())
    with open_socket(server.url) as sock:
        sock.sendall(request_bytes(CHAT, work | {"stream": stream}))
        wait_until(lambda: is_computing(server))
        assert send(server.url, "GET", "/health")[0] == 200
        sock.sendall(b"unread bytes hide the end of input")
    server.wait_for_log("the client left", after=logged)
    wait_until(lambda: not is_computing(server))
    post(server.url, COMPLETE, QUICK)


@pytest.mark.parametrize("path", [CHAT, COMPLETE])
def test_a_long_prefill_is_kept_alive_past_the_timeout(impatient, path):
    with open_socket(impatient.url) as sock:
        sock.sendall(request_bytes(path, LONG_PREFILL | {"stream": True}))
        with read_response(sock) as response:
            # They come four to a timeout.
            choices = [chunk["choices"][0] for chunk in itertools.islice(events(response), 7)]
    assert len(choices) == 7
    for choice in choices:
        assert choice.get("text", choice.get("delta", {}).get("content")) == ""
        assert choice["finish_reason"] is None


def test_a_keep_alive_has_a_comment_too(impatient):
    with open_socket(impatient.url) as sock:
        sock.sendall(request_bytes(COMPLETE, LONG_PREFILL | {"stream": True}))
        with read_response(sock) as response:
            lines = [response.readline() for _ in range(3)]
    assert lines == [b": connected\n", b"\n", b": keepalive\n"]


def test_silent_clients_are_dropped(impatient):
    with open_socket(impatient.url) as idle, open_socket(impatient.url) as uploading:
        uploading.sendall(request_bytes(COMPLETE, QUICK)[:-5])
        assert idle.recv(1) == uploading.recv(1) == b""


def test_a_stalled_reader_holds_nobody_up_and_is_dropped(impatient):
    logged = len(impatient.log())
    body = LONG_DECODE | {"stream": True, "logprobs": True, "top_logprobs": 20}
    with open_socket(impatient.url) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.sendall(request_bytes(CHAT, body))
        post(impatient.url, COMPLETE, QUICK)
        impatient.wait_for_log(r"\d{3,} generated.*the client left", after=logged)


def test_past_the_connection_limit_a_client_is_told(apus, byte_model):
    with start_server(apus, byte_model, "--mem-limit", 2000) as started:
        with ExitStack() as held:
            for _ in range(MAX_CONNECTIONS):
                held.enter_context(open_socket(started.url))
            assert refusal(started.url, COMPLETE, QUICK, 503)["code"] == "overloaded"
        wait_until(lambda: send(started.url, "POST", COMPLETE, QUICK)[0] == 200)


def test_bodies_trees_and_stacks_come_from_the_budget(apus, byte_model):
    with start_server(apus, byte_model, *FLAGS, "--mem-limit", 32, "--ctx-size", 64) as started:
        for body in [padded(40 * MIB), b'{"a":[' + b"0," * (2 << 20) + b"0]}"]:
            assert "out of memory" in refusal(started.url, COMPLETE, body, 503)["message"]
            post(started.url, COMPLETE, QUICK)
        with ExitStack() as held:
            for _ in range(64):
                held.enter_context(open_socket(started.url))
            refusal(started.url, COMPLETE, QUICK, 503)
        wait_until(lambda: send(started.url, "POST", COMPLETE, QUICK)[0] == 200)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_every_reply_properly(apus, byte_model, number):
    with (
        start_server(apus, byte_model, *FLAGS) as started,
        open_socket(started.url) as streamed,
        open_socket(started.url),
        official_client(started.url) as client,
    ):
        streamed.sendall(request_bytes(CHAT, LONG_PREFILL | {"stream": True}))
        response = read_response(streamed)
        stream = client.completions.create(model="any", prompt=LONG_TEXT, stream=True)
        started.process.send_signal(number)
        *_, failure, done = events(response)
        assert (failure["error"]["type"], done) == ("server_error", "[DONE]")
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert started.process.wait(PATIENCE) == 0


def test_a_plain_reply_outlasts_the_timeout_and_gets_503_at_shutdown(apus, byte_model):
    with (
        start_server(apus, byte_model, *FLAGS, "--http-timeout", 1) as started,
        open_socket(started.url) as plain,
    ):
        plain.sendall(request_bytes(CHAT, LONG_PREFILL))
        wait_until(lambda: is_computing(started))
        with open_socket(started.url) as idle:
            assert idle.recv(1) == b""
        started.process.terminate()
        response = read_response(plain)
        assert response.status == 503
        assert "shutting down" in json.loads(response.read())["error"]["message"]


def test_a_signal_during_the_load_exits_with_0(apus, byte_model, tmp_path):
    slow = tmp_path / "template.jinja"
    os.mkfifo(slow)
    command = [apus, "--model", byte_model, "--port", "0", "--chat-template-file", slow]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, open(slow, "w"):
        process.terminate()
        assert process.wait(PATIENCE) == 0
        assert json.load(process.stdout) == {"event": "exiting", "reason": "requested"}


def test_a_busy_port_is_found_before_the_model(apus, server, tmp_path):
    port = str(urlsplit(server.url).port)
    result = subprocess.run([apus, "--model", tmp_path, "--port", port], capture_output=True)
    assert result.returncode == 1
    assert f"port {port} of 127.0.0.1 is in use" in result.stderr.decode()
    assert json.loads(result.stdout)["reason"] == "port_conflict"


def test_the_log_offers_a_request_that_works(server):
    match = server.wait_for_log(r"curl (\S+?)(/v1/\S+) .*\n.* -d '(.*)'\n")
    assert match[1] == server.url
    assert post(server.url, match[2], json.loads(match[3]) | {"max_tokens": 1})["choices"]
