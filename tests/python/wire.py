"""Clients for the server's tests: the official one, plain HTTP, and a bare socket."""

import http.client
import json
import socket
from contextlib import closing
from urllib.parse import urlsplit

import openai
from serving import PATIENCE

HELLO = [{"role": "user", "content": "Hello"}]


def official_client(url):
    return openai.OpenAI(
        base_url=f"{url}/v1",
        api_key="none",
        max_retries=0,
        timeout=PATIENCE,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def encode(body):
    return json.dumps(body).encode() if isinstance(body, dict | list) else body


def open_connection(url):
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE))


def fetch(url, method, path, body=None, headers=None):
    """The response and its body. `body` is JSON, bytes, or an iterator of chunks."""
    with open_connection(url) as connection:
        connection.request(method, path, encode(body), headers or {})
        response = connection.getresponse()
        return response, response.read()


def send(url, method, path, body=None, headers=None):
    """The status and the parsed body."""
    response, data = fetch(url, method, path, body, headers)
    return response.status, json.loads(data)


def health(url):
    status, report = send(url, "GET", "/health")
    assert status == 200, report
    return report


def metrics(url):
    """Each sample of /metrics, by its name and labels."""
    lines = fetch(url, "GET", "/metrics")[1].decode().splitlines()
    return {line.split()[0]: float(line.split()[1]) for line in lines if not line.startswith("#")}


def post(url, path, body):
    status, answer = send(url, "POST", path, body)
    assert status == 200, answer
    return answer


def refusal(url, path, body, status=400):
    """The error object of a request that must fail."""
    found, answer = send(url, "POST", path, body)
    assert found == status, answer
    assert set(answer["error"]) == {"message", "type", "param", "code"}
    return answer["error"]


def open_socket(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=PATIENCE)


def request_bytes(path, body, *headers):
    data = encode(body)
    head = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(data)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + data


def read_response(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response


def events(response):
    """Yields the data of each event, with its name if it has one.

    It raises if the chunked body is not ended properly.
    """
    pending = b""
    while piece := response.read1():
        *frames, pending = (pending + piece).split(b"\n\n")
        for frame in frames:
            if frame.startswith(b"event: "):
                name, data = frame[7:].decode().split("\ndata: ")
                yield name, json.loads(data)
            elif not frame.startswith(b":"):
                assert frame.startswith(b"data: "), frame
                yield "[DONE]" if frame == b"data: [DONE]" else json.loads(frame[6:].decode())
    assert not pending
