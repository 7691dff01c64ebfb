"""A server whose model stalls or fails when a prompt tells it to."""

import subprocess
from contextlib import contextmanager

from serving import start_server
from wire import open_socket, read_response, request_bytes

# In a prompt, these make `apus_faulty` fail, or wait for a byte on its standard input.
FAIL, STALL = "\1\1", "\2\2"


@contextmanager
def faulty_server(build, model, *flags):
    program = build / "tests" / "apus_faulty"
    with start_server(program, model, "--threads", 1, *flags, stdin=subprocess.PIPE) as server:
        yield server
        server.process.stdin.close()


def send_stream(held, url, body, *headers, path="/v1/completions"):
    """The response, of which only the headers have been read."""
    sock = held.enter_context(open_socket(url))
    sock.sendall(request_bytes(path, body | {"stream": True}, *headers))
    return held.enter_context(read_response(sock))


def stall(held, server):
    response = send_stream(held, server.url, {"prompt": STALL, "max_tokens": 1})
    server.wait_for_log("stalling")
    return response
