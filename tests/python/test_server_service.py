"""What a server needs to run unattended: a key in a file, draining, and exiting on a failure."""

import signal
from contextlib import ExitStack

import pytest
from commands import assert_refused, attempt
from faulty import FAIL, faulty_server, stall
from serving import PATIENCE, serve, start_server, wait_until
from wire import events, post, refusal, send

COMPLETE = "/v1/completions"
QUICK = {"prompt": "a", "max_tokens": 1}


@pytest.mark.parametrize(
    "saved",
    [b"sesame", b"sesame\n", b"\xef\xbb\xbf sesame\r\n\r\n", "sesame\r\n".encode("utf-16")],
)
def test_the_key_comes_from_a_file(apus, byte_model, tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    with serve(apus, byte_model, "--threads", 1, "--api-key-file", tmp_path / "key") as url:
        refusal(url, COMPLETE, QUICK, 401)
        assert send(url, "POST", COMPLETE, QUICK, {"Authorization": "Bearer sesame"})[0] == 200


def test_a_file_without_one_key_is_refused(apus, byte_model, tmp_path):
    key = tmp_path / "key"
    words = ("serve", "--model", byte_model, "--port", 0, "--api-key-file", key)
    assert_refused(attempt(apus, *words), key)
    for saved in ["", " \n", "sesame\nsecond\n"]:
        key.write_text(saved)
        assert_refused(attempt(apus, *words), f"{key} must hold one word")
    both = attempt(apus, *words, "--api-key", "k")
    assert both.returncode == 2 and "not both" in both.stderr


def begin_draining(server):
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: send(server.url, "GET", "/health")[0] == 503)
    assert send(server.url, "GET", "/health")[1]["status"] == "draining"


def test_draining_finishes_requests_and_then_exits(build, byte_model):
    with faulty_server(build, byte_model, "--drain", 2 * PATIENCE) as server, ExitStack() as held:
        stream = events(stall(held, server))
        begin_draining(server)
        assert post(server.url, "/tokenize", {"content": "a"}) == {"tokens": [97]}
        server.process.stdin.close()
        *_, last, done = stream
        assert last["choices"][0]["finish_reason"] and done == "[DONE]"
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("seconds", [0.1, 2 * PATIENCE], ids=["time", "signal"])
def test_draining_is_cut_short(build, byte_model, seconds):
    with faulty_server(build, byte_model, "--drain", seconds) as server, ExitStack() as held:
        stall(held, server)
        server.process.send_signal(signal.SIGTERM)
        server.wait_for_log("draining")
        if seconds > PATIENCE:
            server.process.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping")
        server.process.stdin.close()
        assert server.process.wait(PATIENCE) == 0


def test_a_failed_device_ends_the_server(build, byte_model):
    program = build / "tests" / "apus_faulty"
    with start_server(program, byte_model, "--exit-on-failure", status=1) as server:
        refusal(server.url, COMPLETE, {"prompt": FAIL}, 503)
        server.process.wait(PATIENCE)
        assert '"reason":"binary_error","detail":"the GPU fell off the bus' in server.log()
